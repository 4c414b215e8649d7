"""Parses in other processes. A thread could not be stopped at the deadline, and a slow regex would hold the GIL."""

import asyncio
import pickle
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from dataclasses import astuple
from typing import Any, Literal

import msgspec

from seamreach.connector_api import ReachError
from seamreach.connectors.web import parsing
from seamreach.connectors.web.download import Download

MAX_WORKERS = 4
MAX_ANSWER_BYTES = 50_000_000


class Workers:
    """Each starts when it is first needed, and is kept until a call is cancelled on it."""

    def __init__(self) -> None:
        self._idle: list[Process] = []
        self._slots = asyncio.Semaphore(MAX_WORKERS)

    async def parse(self, kind: Literal["feed", "page"], document: Download) -> dict[str, Any]:
        async with self._slots:
            self._idle = [worker for worker in self._idle if worker.returncode is None]
            worker = self._idle.pop() if self._idle else await _start()
            try:
                answer = await _ask(worker, (kind, *astuple(document)))
            except BaseException:
                await _stop(worker)
                raise
            self._idle.append(worker)
        if "cut" in answer:
            raise ReachError("upstream_failed", "The document breaks off before its end. Try again.", retryable=True)
        if "problem" in answer:
            raise ReachError("upstream_rejected", f"That address {answer['problem']}.")
        return answer

    async def aclose(self) -> None:
        while self._idle:
            await _stop(self._idle.pop())


async def _start() -> Process:
    # By path, so that it loads none of the gateway. In its own session, so that Ctrl-C lets running calls finish.
    return await asyncio.create_subprocess_exec(
        sys.executable, "-P", parsing.__file__, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
    )


async def _ask(worker: Process, request: tuple[object, ...]) -> dict[str, Any]:
    assert worker.stdin and worker.stdout
    try:
        worker.stdin.write(pickle.dumps(request))
        await worker.stdin.drain()
        size = int.from_bytes(await worker.stdout.readexactly(4))
        if size > MAX_ANSWER_BYTES:
            raise ReachError("too_large", f"That document expands to over {MAX_ANSWER_BYTES} bytes.")
        return msgspec.json.decode(await worker.stdout.readexactly(size), type=dict[str, Any])
    except (asyncio.IncompleteReadError, ConnectionError):
        raise ReachError("upstream_rejected", "The parser stopped on that document. It may be too complex.") from None


async def _stop(worker: Process) -> None:
    with suppress(ProcessLookupError):
        worker.kill()
    await worker.communicate()
