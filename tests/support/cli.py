"""Runs the real `seamreach` command in a process of its own."""

import asyncio
import multiprocessing
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from subprocess import PIPE
from tempfile import TemporaryDirectory

COMMAND = (sys.executable, "-m", "seamreach")

# Imports are most of what a short command costs, so commands are forked from a process that has made them.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([__name__, "tests.support.preloaded"])
_KEEPER = ThreadPoolExecutor(1)
"""Starting a process also reads the exit codes of others, and each can be read only once."""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    def assert_refused(self, *phrases):
        """One message that holds every phrase, a non-zero exit, and no traceback."""
        assert self.code == 1, self
        assert "Traceback" not in self.err
        assert self.err.count("error: ") == 1, self.err
        for phrase in phrases:
            assert phrase in self.err


async def start(*arguments, cwd, env=None):
    """In a new interpreter, with pipes."""
    return await asyncio.create_subprocess_exec(
        *COMMAND, *map(str, arguments), cwd=cwd, env=_environment(env), stdin=PIPE, stdout=PIPE, stderr=PIPE
    )


async def seamreach(*arguments, cwd, stdin=b"", env=None, cold=False):
    """It is async, so that servers in the test's own loop go on answering.

    With `cold` it runs as `start` does, for a test of imports, pipes or the interpreter's exit.
    """
    if not cold and not any(name.startswith("PYTHON") for name in env or ()):  # those are read only at the start
        return await _forked([*map(str, arguments)], cwd, stdin, _environment(env))
    process = await start(*arguments, cwd=cwd, env=env)
    try:
        out, err = await process.communicate(stdin)
    finally:
        if process.returncode is None:
            process.kill()
    return Outcome(process.returncode, out.decode(), err.decode())


async def imports_of(*arguments, cwd):
    """The outcome, and the modules that the command loaded."""
    outcome = await seamreach(*arguments, cwd=cwd, env={"PYTHONPROFILEIMPORTTIME": "1"})
    return outcome, {line.split()[-1] for line in outcome.err.splitlines() if line.startswith("import time:")}


def _environment(added):
    plain = {name: value for name, value in os.environ.items() if name not in ("FORCE_COLOR", "TTY_COMPATIBLE")}
    return plain | (added or {})


async def _forked(arguments, cwd, stdin, env):
    with TemporaryDirectory() as folder:
        streams = [Path(folder, name) for name in ("in", "out", "err")]
        for path, content in zip(streams, (stdin, b"", b""), strict=True):
            path.write_bytes(content)
        process = _FORKS.Process(target=_become_the_command, args=(arguments, cwd, env, streams))
        await asyncio.wrap_future(_KEEPER.submit(process.start))
        try:
            await asyncio.to_thread(wait, [process.sentinel])
        except BaseException:
            process.kill()
            raise
        await asyncio.wrap_future(_KEEPER.submit(process.join))
        return Outcome(process.exitcode, *(path.read_bytes().decode() for path in streams[1:]))


def _become_the_command(arguments, cwd, env, streams):
    from seamreach.cli import main

    for number, path in enumerate(streams):
        os.dup2(os.open(path, os.O_RDWR), number)
    sys.stdin, sys.stdout, sys.stderr = (open(number, mode, closefd=False) for number, mode in enumerate("rww"))  # noqa: SIM115
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    sys.argv = ["seamreach", *arguments]
    main()
