"""Runs a test, with the servers and programs that it starts, in a network namespace that has only loopback."""

import asyncio
import functools
import inspect
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import NO_TELEMETRY, program

ROOT = Path(__file__).parents[2]
_INSIDE = "LOOPBACK_ONLY"


def loopback_only(test):
    """For an async test. It runs in a second pytest, whose processes all end with it."""
    signature = inspect.signature(test)

    @functools.wraps(test)
    async def run(request, **fixtures):
        if os.environ.get(_INSIDE):
            assert not _routes(), "there is a route to the outside"
            await test(**fixtures)
            return
        unshare = [program("unshare"), "--map-root-user", "--net", "--pid", "--mount-proc", "--fork", "--kill-child"]
        with_loopback = ["sh", "-c", '"$0" link set lo up && "$@"', program("ip")]
        again = [sys.executable, "-m", "pytest", "-qq", "-rs", "-m", "", "-p", "no:cacheprovider", request.node.nodeid]
        done = await run_program(*unshare, *with_loopback, *again, cwd=ROOT, env=os.environ | {_INSIDE: "1"})
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        if "SKIPPED" in done.stdout:
            pytest.skip(done.stdout.partition("SKIPPED")[2])

    request = inspect.Parameter("request", inspect.Parameter.KEYWORD_ONLY)
    run.__signature__ = signature.replace(parameters=[*signature.parameters.values(), request])
    return run


def _routes():
    return Path("/proc/net/route").read_text().splitlines()[1:]


def bare_environment(home, **variables):
    """Nothing of the developer's own settings, but where programs are."""
    return NO_TELEMETRY | {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home)} | variables


async def run_program(*command, cwd, env):
    process = await asyncio.create_subprocess_exec(
        *command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    try:
        out, err = await process.communicate()
    finally:
        if process.returncode is None:
            process.kill()
    return subprocess.CompletedProcess(command, process.returncode, out.decode(), err.decode())
