"""Writes snapshots. A call only queues its own: masking, redaction and the disk are a thread's work."""

import asyncio
import logging
import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from secrets import token_hex
from typing import NamedTuple
from urllib.parse import quote

import msgspec

from seamreach.core import exact_json
from seamreach.core.config import Patterns
from seamreach.governance.access.callers import Caller
from seamreach.governance.access.settings import AccessSettings, PolicySettings
from seamreach.governance.audit import redact_json
from seamreach.governance.calls import redaction
from seamreach.reach.catalog import Action
from seamreach.reach.errors import ReachError
from seamreach.reach.policy.rules import rules_for
from seamreach.reach.policy.sensitive import SensitiveFields, scrub
from seamreach.reach.replay.snapshots import VERSION, Declared, Refusal, Snapshot
from seamreach.reach.resources import Resources
from seamreach.reach.settings import RecordSettings

GATHER_S = 0.1
MAX_WAITING_BYTES = 32_000_000
# An outage says nothing of what a connector should answer.
ANSWERS = ("upstream_rejected", "invalid_params")

_logger = logging.getLogger("seamreach.reach")


class Exchange(NamedTuple):
    action: Action
    caller: Caller
    identity: str | None
    request_id: str
    user_stamp: str | None
    params: bytes
    """As JSON, taken before the connector could change them."""
    masked: Sequence[str] = ()
    """In a connector service, the gateway's `Recorder.sensitive_in`."""


class _Waiting(NamedTuple):
    exchange: Exchange
    outcome: bytes | Refusal
    settings: RecordSettings
    at: datetime


def settings_for(action: Action) -> RecordSettings | None:
    record = action.connector.settings.record
    settings = RecordSettings() if record is True else record
    return settings if settings and action.name in Patterns(settings.actions) else None


class Recorder:
    def __init__(self, resources: Resources) -> None:
        self._resources = resources
        self._file_name = f"{datetime.now(UTC):%Y%m%dT%H%M%S}-{token_hex(3)}.jsonl"
        self._waiting: list[_Waiting] = []
        self._waiting_bytes = 0
        self._writer: asyncio.Task[None] | None = None
        self._declared: dict[tuple[Path, str], Declared] = {}
        self._warned: set[str] = set()
        self._policies: list[PolicySettings] = []
        self._sensitive: dict[str, list[str]] = {}

    def follow(self, access: AccessSettings) -> None:
        holders = (*access.roles.values(), *access.agents.values())
        self._policies, self._sensitive = [policy for holder in holders for policy in holder.policies], {}

    def sensitive_in(self, action: str) -> list[str]:
        """The fields that any agent is kept from. A snapshot is read by others than the agent that called."""
        if action not in self._sensitive:
            self._sensitive[action] = _sensitive(each for each in self._policies if action in Patterns(each.actions))
        return self._sensitive[action]

    def add(self, exchange: Exchange, outcome: bytes | ReachError, settings: RecordSettings) -> None:
        """`outcome` is the result as JSON, or the error."""
        if random.random() >= settings.share or (isinstance(outcome, ReachError) and outcome.code not in ANSWERS):
            return
        if self._waiting_bytes > MAX_WAITING_BYTES:
            self._warn("the disk is behind, so some calls were not recorded")
            return
        kept = Refusal(outcome.code, outcome.message) if isinstance(outcome, ReachError) else outcome
        self._waiting_bytes += 500 + len(exchange.params) + (len(kept) if isinstance(kept, bytes) else 0)
        exchange = exchange._replace(masked=[*exchange.masked, *self.sensitive_in(exchange.action.name)])
        self._waiting.append(_Waiting(exchange, kept, settings, datetime.now(UTC)))
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_waiting())

    async def aclose(self) -> None:
        if self._writer is not None:
            await self._writer

    async def _write_waiting(self) -> None:
        while self._waiting:
            await asyncio.sleep(GATHER_S)
            by_folder = defaultdict(list)
            for each in self._waiting:
                by_folder[each.settings.to, each.exchange.action.connector.name].append(each)
            self._waiting, self._waiting_bytes = [], 0
            for (to, connector), batch in by_folder.items():
                folder = self._folder(to, connector)
                try:
                    await asyncio.to_thread(self._append, folder, batch)
                except OSError as error:
                    self._warn(f"snapshots cannot be written to {folder}: {error.strerror}")

    def _folder(self, to: str | None, connector: str) -> Path:
        parent = self._resources.folder / Path(to).expanduser() if to else self._resources.data / "snapshots"
        return parent / quote(connector, safe="")

    def _append(self, folder: Path, batch: list[_Waiting]) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        room = batch[-1].settings.max_bytes - sum(file.stat().st_size for file in folder.glob("*.jsonl"))
        if not (path := folder / self._file_name).exists():  # it may have been moved away
            self._declared = {key: declared for key, declared in self._declared.items() if key[0] != folder}
        lines = []
        for each in batch:
            info, redact = (
                each.exchange.action.info,
                redaction(each.exchange.caller, each.exchange.action.resources.secrets.redactor),
            )
            declared = Declared(version=VERSION, action=info.name, description=info.description, params=info.params)
            news = [] if self._declared.get((folder, info.name)) == declared else [declared]
            with suppress(RecursionError, msgspec.DecodeError):  # what cannot be searched is not written
                texts = (
                    redact_json(exact_json.encode(line).decode(), redact) for line in (*news, _snapshot(each, redact))
                )
                line = "".join(f"{text}\n" for text in texts).encode()
                if (room := room - len(line)) < 0:
                    self._warn(f"{folder} has reached record.max_bytes, so recording waits until files are removed")
                    break
                self._declared[folder, info.name] = declared
                lines.append(line)
        if lines:
            with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
                file.write(b"".join(lines))

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            _logger.warning("%s", problem)


def _sensitive(policies: Iterable[PolicySettings]) -> list[str]:
    return sorted({name for policy in policies for name in (*policy.sensitive.refuse, *policy.sensitive.mask)})


def _snapshot(waiting: _Waiting, redact: Callable[[str], str]) -> Snapshot:
    exchange, outcome = waiting.exchange, waiting.outcome
    action, caller = exchange.action, exchange.caller
    masked = sorted({*waiting.settings.mask, *exchange.masked, *_sensitive(rules_for(caller, action.name).policies)})
    sensitive = SensitiveFields(mask=masked)
    params, sent = sensitive.hide(exact_json.decode(exchange.params))
    result, error = None, None
    if isinstance(outcome, Refusal):
        message = "" if sensitive.named_in(outcome.message) else scrub(redact(outcome.message), sent)
        error = Refusal(outcome.code, message)
    else:
        result = sensitive.hide(exact_json.decode(outcome))[0]
    return Snapshot(
        version=VERSION,
        connector=action.connector.name,
        action=action.name,
        effect=action.effect,
        params=params,
        result=result,
        error=error,
        masked=masked,
        agent=caller.name,
        tenant=caller.tenant,
        identity=exchange.identity,
        user_stamp=exchange.user_stamp,
        request_id=exchange.request_id,
        at=waiting.at,
    )
