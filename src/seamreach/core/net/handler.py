"""aiohttp's side of a connection, mended so that a body ends whole or in an error, however the connection ends."""

from functools import partial
from typing import Any

import aiohttp
from aiohttp.client_proto import ResponseHandler


class MendedHandler(ResponseHandler):
    _has_ended_cleanly = False

    def is_connected(self) -> bool:
        """The pool asks before each reuse. An answer that came unasked would pass for that of the next request."""
        return self.transport is not None and not (self._buffer or self.transport.is_closing())

    def pause_reading(self) -> None:
        super().pause_reading()
        # uvloop's TLS reads ahead, and drops what it has not decrypted if the socket ends meanwhile.
        if set_limits := getattr(self.transport, "set_read_buffer_limits", None):
            set_limits(high=1, low=0)

    def eof_received(self) -> None:
        self._has_ended_cleanly = True

    def connection_lost(self, exc: BaseException | None) -> None:
        if self._reading_paused and self.transport is not None:
            # TLS can report the end while the parser still holds bytes for a slow reader, and aiohttp would drop them.
            self._connection_lost_called = True
            self.resume_reading = partial(self._resume_after_loss, exc)  # type: ignore[method-assign]
            return
        if exc is not None and not self._has_ended_cleanly:
            self._parser = None  # it would take a reset for the end of a body that has no length
        super().connection_lost(exc)

    def set_exception(self, exc: BaseException, *cause: Any) -> None:
        self._fail_body(exc)
        self._parser = self.transport = None  # it has been closed, and closing a TLS transport twice breaks it
        super().set_exception(exc, *cause)

    def close(self) -> None:
        self._fail_body()
        super().close()

    def abort(self) -> None:
        self._fail_body()
        super().abort()

    def _resume_after_loss(self, exc: BaseException | None, resume_parser: bool = True) -> None:
        del self.resume_reading
        self.resume_reading(resume_parser)
        self._loop.call_soon(self.connection_lost, exc)

    def _fail_body(self, error: BaseException | None = None) -> None:
        """This wakes whoever is reading it."""
        if (body := self._payload) is not None and not body.is_eof() and body.exception() is None:
            body.set_exception(error or aiohttp.ClientConnectionError("closed"))
