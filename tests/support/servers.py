"""Starts outside programs for the service tests. `.ci/programs` installs them."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import pytest

NO_TELEMETRY = {"DO_NOT_TRACK": "1", "AWS_EC2_METADATA_DISABLED": "true", "OLLAMA_NO_CLOUD": "1"}


def missing(what):
    """Skips the test, or under CI fails it."""
    message = f'{what} is missing. Install it with: eval "$(.ci/programs)"'
    if os.environ.get("CI"):
        pytest.fail(message, pytrace=False)
    pytest.skip(message)


def program(name):
    return shutil.which(name) or missing(name)


def environment(folder, **variables):
    """For an outside program: it reports to nobody, and keeps its files in `folder`."""
    return os.environ | NO_TELEMETRY | {"HOME": str(folder)} | {name: str(value) for name, value in variables.items()}


def answers(port, path="/"):
    """A readiness check: GET `path` gives 200."""

    def check():
        connection = HTTPConnection("127.0.0.1", port, timeout=2)
        try:
            connection.request("GET", path)
            return connection.getresponse().status == 200
        except (OSError, HTTPException):
            return False
        finally:
            connection.close()

    return check


@contextmanager
def running(name, *arguments, folder, ready, env=None, timeout_s=60):
    """Runs a program from PATH in `folder`, yields its process once `ready()`, and then stops it and its children."""
    command = [program(name), *map(str, arguments)]
    log = Path(folder) / f"{Path(name).name}.log"
    with log.open("ab") as output:
        process = subprocess.Popen(
            command,
            cwd=folder,
            env=env or environment(folder),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
        )
    try:
        deadline = time.monotonic() + timeout_s
        while not ready():
            if process.poll() is not None or time.monotonic() > deadline:
                pytest.fail(f"{name} did not become ready:\n{log.read_text(errors='replace')[-3000:]}", pytrace=False)
            time.sleep(0.05)
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(10)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
