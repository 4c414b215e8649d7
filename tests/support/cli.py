"""Runs the real `seamreach` command in a process of its own."""

import asyncio
import os
import sys
from dataclasses import dataclass
from subprocess import PIPE

COMMAND = (sys.executable, "-m", "seamreach")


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
    plain = {name: value for name, value in os.environ.items() if name not in ("FORCE_COLOR", "TTY_COMPATIBLE")}
    return await asyncio.create_subprocess_exec(
        *COMMAND, *map(str, arguments), cwd=cwd, env=plain | (env or {}), stdin=PIPE, stdout=PIPE, stderr=PIPE
    )


async def seamreach(*arguments, cwd, stdin=b"", env=None):
    """It is async, so that servers in the test's own loop go on answering."""
    process = await start(*arguments, cwd=cwd, env=env)
    try:
        out, err = await process.communicate(stdin)
    finally:
        if process.returncode is None:
            process.kill()
    return Outcome(process.returncode, out.decode(), err.decode())
