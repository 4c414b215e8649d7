"""Runs the gateway as several processes on one socket, and replaces any that dies."""

import multiprocessing
import os
import signal
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess

from seamreach.core.errors import SeamreachError

Work = Callable[[socket.socket, Callable[[str], None]], None]
"""Serves on the socket until SIGTERM. It calls the function, with a line about itself, once it is serving."""

RESTART_PAUSE_S = 1.0

_context = multiprocessing.get_context("spawn")


class Supervisor:
    """The parent process of the workers. It passes signals on to them, and replaces any that dies."""

    def __init__(self, work: Work, listener: socket.socket, count: int) -> None:
        self._work = work
        self._listener = listener
        self._count = count
        self._workers: list[BaseProcess] = []
        self._stopping = False

    def run(self, on_serving: Callable[[str], None], on_trouble: Callable[[str], None]) -> None:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)
        if hasattr(signal, "SIGHUP"):
            signal.signal(signal.SIGHUP, lambda number, _: self._pass_on(number))
        try:
            *_, line = map(_started, [self._start() for _ in range(self._count)])
            on_serving(line)
            while not self._stopping:
                wait([worker.sentinel for worker in self._workers], timeout=0.2)
                self._replace_the_dead(on_trouble)
        finally:
            if not self._stopping:
                self._pass_on(signal.SIGTERM)
            self._listener.close()  # or connections would queue on it, with nobody to take them
            for worker in self._workers:
                worker.join()

    def _replace_the_dead(self, on_trouble: Callable[[str], None]) -> None:
        for worker in [worker for worker in self._workers if not worker.is_alive()]:
            if self._stopping:
                return
            self._workers.remove(worker)
            on_trouble(f"worker {worker.pid} ended with status {worker.exitcode}, and is being replaced.")
            try:
                _started(self._start())
            except SeamreachError as error:
                on_trouble(str(error))
                time.sleep(RESTART_PAUSE_S)

    def _start(self) -> Connection:
        reader, writer = _context.Pipe(duplex=False)
        with writer:
            worker = _context.Process(target=_run_worker, args=(self._work, self._listener, writer))
            worker.start()
        self._workers.append(worker)
        return reader

    def _stop(self, *_: object) -> None:
        self._stopping = True
        self._pass_on(signal.SIGTERM)

    def _pass_on(self, number: int) -> None:
        for worker in self._workers:
            if worker.pid and worker.is_alive():
                with suppress(ProcessLookupError):
                    os.kill(worker.pid, number)


def _started(reader: Connection) -> str:
    with reader:
        try:
            is_serving, line = reader.recv()
        except EOFError:
            raise SeamreachError("a worker ended before it could serve.") from None
    if not is_serving:
        raise SeamreachError(line)
    return str(line)


def _run_worker(work: Work, listener: socket.socket, supervisor: Connection) -> None:
    if hasattr(os, "setsid"):
        os.setsid()  # the terminal's Ctrl-C then reaches only the supervisor, which passes it on once
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
    threading.Thread(target=_follow_the_supervisor, daemon=True).start()
    try:
        work(listener, partial(_tell, supervisor, True))
    except SeamreachError as error:
        _tell(supervisor, False, str(error))


def _tell(supervisor: Connection, is_serving: bool, line: str) -> None:
    with suppress(OSError):
        supervisor.send((is_serving, line))


def _follow_the_supervisor() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)
