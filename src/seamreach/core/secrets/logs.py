"""Keeps secrets out of every log line in the process, whichever library writes it and whichever handler prints it."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from seamreach.core.errors import KeyPath
from seamreach.core.secrets.redaction import GATEWAY, Redactor

log_subject: ContextVar[KeyPath] = ContextVar("log_subject", default=GATEWAY)
"""The system that a line is about, whose weak secrets it must not hold. Tasks and `asyncio.to_thread` inherit it."""
_redactors: list[Redactor] = []


@contextmanager
def scrubbing_logs(redactor: Redactor) -> Iterator[None]:
    """A record that holds no secret is left exactly as it is."""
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


def _redact(text: str) -> str:
    for redactor in tuple(_redactors):
        text = redactor.redact_weak(redactor.redact_strong(text), log_subject.get())
    return text
