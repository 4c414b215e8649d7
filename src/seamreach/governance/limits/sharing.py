"""Makes the breakers of one name, on every worker and node, act as one."""

from contextlib import suppress
from functools import partial
from secrets import token_hex
from weakref import WeakValueDictionary

import msgspec

from seamreach.core.store.board import Board
from seamreach.governance.limits.breaker import Breaker

PREFIX = "breakers/"
OPEN_FOR_S = 60.0
"""Beyond the wait for its next probe. With no call to keep it open, it is then forgotten."""


class _Opened(msgspec.Struct):
    reason: str
    cooldown_s: float
    nonce: str
    """So that each failed probe is news, and holds back the others' probes."""


class SharedBreakers:
    def __init__(self, board: Board) -> None:
        self._board = board
        self._breakers: WeakValueDictionary[str, Breaker] = WeakValueDictionary()
        board.follow(PREFIX, self._hear)

    def add(self, name: str, breaker: Breaker) -> None:
        key = PREFIX + name
        if self._breakers.get(key) is not breaker:
            self._breakers[key], breaker.on_change = breaker, partial(self._tell, key)
            self._hear(key, self._board.get(key))

    def _tell(self, key: str, breaker: Breaker) -> None:
        if self._breakers.get(key) is breaker:
            opened = msgspec.json.encode(_Opened(breaker.reason, breaker.cooldown_s, token_hex(4))).decode()
            self._board.put(key, opened if breaker.is_open else None, ttl_s=breaker.cooldown_s + OPEN_FOR_S)

    def _hear(self, key: str, value: str | None) -> None:
        if (breaker := self._breakers.get(key)) is None:
            return
        if value is None:
            breaker.follow_closing()
            return
        with suppress(msgspec.DecodeError):
            opened = msgspec.json.decode(value, type=_Opened)
            breaker.follow_opening(opened.reason, opened.cooldown_s)
