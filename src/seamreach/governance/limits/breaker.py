"""Stops calls to a target that keeps failing, and lets a few through to learn when it is back.

Report a call's final outcome, never each attempt: counting attempts turns a flaky target into a closed one.
"""

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from secrets import token_hex
from time import monotonic
from typing import Literal, NamedTuple
from weakref import WeakValueDictionary

import msgspec

from seamreach.core.store.cluster_state import ClusterState
from seamreach.governance.limits.settings import BreakerSettings

MAX_PROBES = 3
BUCKETS = 20
PREFIX = "breakers/"
OPEN_FOR_S = 60.0
"""How long the cluster remembers an open breaker beyond its cooldown, if no call keeps it open."""


class Permit(NamedTuple):
    """The breaker's permission to make one call. Hand it to `Breaker.report` once, however the call ends."""

    is_probe: bool


class Breaker:
    """The circuit breaker of one target. Too many failures open it, and a successful probe closes it."""

    def __init__(self, settings: BreakerSettings | None = None) -> None:
        self.settings = settings or BreakerSettings()
        self.is_open = False
        self.reason = ""
        """Why it last opened."""
        self.on_change: Callable[[Breaker], None] = lambda breaker: None
        """Called when this worker's calls open the breaker, keep it open, or close it."""
        self._permit = Permit(is_probe=False)
        self._buckets: deque[list[float]] = deque()  # each holds its end, its calls and its failures
        self._failures_in_a_row = 0
        self._probes = 0
        self._probe_at = 0.0
        self.cooldown_s = 0.0
        self._calm_at = 0.0

    @property
    def state(self) -> Literal["closed", "open", "probing"]:
        return "closed" if not self.is_open else "probing" if self._probes else "open"

    @property
    def wait_s(self) -> float:
        """How long until a call may be admitted: 0 if one would be now."""
        if not self.is_open:
            return 0.0
        return self.cooldown_s if self._probes >= MAX_PROBES else max(0.0, self._probe_at - monotonic())

    def admit(self) -> Permit | None:
        if self.is_open:
            if self.wait_s:
                return None
            self._probes += 1
            self._probe_at = monotonic() + self.cooldown_s  # a probe that hangs does not hold up the next
        return self._permit

    def report(self, permit: Permit, succeeded: bool | None) -> None:
        """Takes a call's outcome: None if that says nothing about the target, as when the call was cancelled."""
        if permit is not self._permit:  # admitted before the last change of state
            return
        if self.is_open:
            self._end_probe(succeeded)
        elif succeeded is not None:
            now, buckets = monotonic(), self._buckets
            if not buckets or now >= buckets[-1][0]:
                self._start_bucket(now)
            buckets[-1][1] += 1
            if succeeded:
                self._failures_in_a_row = 0
            else:
                self._count_failure()

    def follow_opening(self, reason: str, cooldown_s: float) -> None:
        """Opens the breaker because another worker's calls have opened theirs, or kept it open."""
        if not self.is_open:
            self._switch(is_open=True)
        self.reason, self.cooldown_s, self._probe_at = reason, cooldown_s, monotonic() + cooldown_s

    def follow_closing(self) -> None:
        if self.is_open:
            self._calm_at = monotonic() + self.cooldown_s
            self._switch(is_open=False)

    def recent(self) -> tuple[int, int]:
        """The calls in the window, and the failures among them."""
        start = monotonic() - self.settings.window_ms / 1000
        buckets = [bucket for bucket in self._buckets if bucket[0] > start]
        return int(sum(bucket[1] for bucket in buckets)), int(sum(bucket[2] for bucket in buckets))

    def _start_bucket(self, now: float) -> None:
        self._buckets.append([now + self.settings.window_ms / 1000 / BUCKETS, 0, 0])
        if len(self._buckets) > BUCKETS + 1:
            self._buckets.popleft()

    def _count_failure(self) -> None:
        self._buckets[-1][2] += 1
        self._failures_in_a_row += 1
        calls, failures = self.recent()
        if self._failures_in_a_row >= self.settings.consecutive_failures:
            self._open(f"{self._failures_in_a_row} calls in a row failed")
        elif calls >= self.settings.min_calls and failures > calls * self.settings.failure_rate:
            self._open(f"{failures} of its last {calls} calls failed")

    def _open(self, reason: str) -> None:
        if monotonic() >= self._calm_at:  # otherwise it has only just closed, and the wait goes on growing
            self.cooldown_s = 0.0
        self.reason = reason
        self._switch(is_open=True)
        self._cool_down()

    def _end_probe(self, succeeded: bool | None) -> None:
        self._probes -= 1
        if succeeded:
            self.follow_closing()
            self.on_change(self)
        elif succeeded is None:
            self._probe_at = 0.0
        else:
            self._cool_down()

    def _cool_down(self) -> None:
        least_s, most_s = self.settings.cooldown_ms / 1000, self.settings.max_cooldown_ms / 1000
        self.cooldown_s = max(least_s, min(most_s, self.cooldown_s * 2))
        self._probe_at = monotonic() + self.cooldown_s
        self.on_change(self)

    def _switch(self, *, is_open: bool) -> None:
        self.is_open = is_open
        self._permit = Permit(is_probe=is_open)
        self._buckets.clear()
        self._failures_in_a_row = self._probes = 0


class _Opened(msgspec.Struct):
    reason: str
    cooldown_s: float
    nonce: str
    """Makes each failed probe a change of value, which holds back the other workers' probes."""


class SharedBreakers:
    """Makes the breakers of one name, on every worker and node, open and close together."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._breakers: WeakValueDictionary[str, Breaker] = WeakValueDictionary()
        state.follow(PREFIX, self._hear)

    def add(self, name: str, breaker: Breaker) -> None:
        key = PREFIX + name
        if self._breakers.get(key) is not breaker:
            self._breakers[key], breaker.on_change = breaker, partial(self._tell, key)
            self._hear(key, self._state.get(key))

    def _tell(self, key: str, breaker: Breaker) -> None:
        if self._breakers.get(key) is breaker:
            opened = msgspec.json.encode(_Opened(breaker.reason, breaker.cooldown_s, token_hex(4))).decode()
            self._state.put(key, opened if breaker.is_open else None, ttl_s=breaker.cooldown_s + OPEN_FOR_S)

    def _hear(self, key: str, value: str | None) -> None:
        if (breaker := self._breakers.get(key)) is None:
            return
        if value is None:
            breaker.follow_closing()
            return
        with suppress(msgspec.DecodeError):
            opened = msgspec.json.decode(value, type=_Opened)
            breaker.follow_opening(opened.reason, opened.cooldown_s)
