"""Keeps secrets out of every log line in the process, whichever library writes it and whichever handler prints it."""

import logging
import operator
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, cast

from seamreach.core.errors import KeyPath
from seamreach.core.secrets.redaction import GATEWAY, REDACTED, Redactor

log_subject: ContextVar[KeyPath] = ContextVar("log_subject", default=GATEWAY)
"""The system that a line is about, whose weak secrets it must not hold. Tasks and `asyncio.to_thread` inherit it."""
_redactors: list[Redactor] = []
_OWN_FIELDS = frozenset(vars(logging.LogRecord("", 0, "", 0, "", (), None)))


class RedactedFields(dict[str, object]):
    """A value for a log record's `extra` that holds no secret already, and so is left as it is."""


@contextmanager
def scrubbing_logs(redactor: Redactor) -> Iterator[None]:
    """Removes the redactor's secrets from all log records meanwhile. One that holds none is left exactly as it is."""
    _install()
    _redactors.append(redactor)
    try:
        yield
    finally:
        _redactors.remove(redactor)


@contextmanager
def logging_about(system: KeyPath) -> Iterator[None]:
    token = log_subject.set(system)
    try:
        yield
    finally:
        log_subject.reset(token)


@cache
def _install() -> None:
    # A filter would see only one logger's records, or one handler's. Every record passes through the factory.
    make = logging.getLogRecordFactory()

    def make_scrubbed(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make(*arguments, **options)
        if _redactors:
            _scrub(record)
        return record

    logging.setLogRecordFactory(make_scrubbed)

    # A logger adds `extra` after the factory has run, and logging has no hook for that step but this method.
    make_with_extra = logging.Logger.makeRecord

    def scrub_extra(*arguments: Any, **options: Any) -> logging.LogRecord:
        record = make_with_extra(*arguments, **options)
        if _redactors:
            for name in vars(record).keys() - _OWN_FIELDS:
                setattr(record, name, _scrubbed_field(getattr(record, name)))
        return record

    logging.Logger.makeRecord = scrub_extra  # type: ignore[method-assign]


def _scrub(record: logging.LogRecord) -> None:
    try:
        message = record.getMessage()
    except Exception:  # logging would print the arguments when it met the same mistake
        message = record.msg = f"{record.msg} {record.args}"
        record.args = ()
    if (clean := _redact(message)) != message:
        record.msg, record.args = clean, ()
    if record.exc_info and record.exc_info[1] is not None:
        trace = "".join(traceback.format_exception(*record.exc_info)).rstrip("\n")
        if (clean := _redact(trace)) != trace:
            record.exc_info, record.exc_text = None, clean


def _scrubbed_field(value: object) -> object:
    try:
        return _scrubbed(value)
    except Exception:  # the value holds itself or cannot be printed, so it cannot be checked
        return REDACTED


def _scrubbed(value: object) -> object:
    """The value itself if it holds no secret. Otherwise maps and lists keep their shape, and the rest becomes text."""
    if isinstance(value, RedactedFields):
        return value
    if isinstance(value, Mapping):
        pairs = list(value.items())
        return value if (clean := _scrubbed(pairs)) is pairs else dict(cast(list[tuple[object, object]], clean))
    if isinstance(value, list | tuple | set | frozenset):
        items = list(map(_scrubbed, value))
        return value if all(map(operator.is_, items, value)) else items
    text = str(value)
    return value if _redact(both := f"{text} {value!r}") == both else _redact(text)


def _redact(text: str) -> str:
    for redactor in tuple(_redactors):
        text = redactor.redact_weak(redactor.redact_strong(text), log_subject.get())
    return text
