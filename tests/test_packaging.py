"""What users install holds all that the demo needs."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.servers import program

pytestmark = [pytest.mark.services, pytest.mark.timeout(300)]

ROOT = Path(__file__).parent.parent


def run(*command, cwd):
    env = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}
    done = subprocess.run(command, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(venv, *arguments):
    run(venv / "bin/python", "-m", "pip", "--quiet", "--disable-pip-version-check", *arguments, cwd=venv)


def built_wheel(venv):
    pip(venv, "wheel", "--no-deps", "--wheel-dir", venv / "dist", ROOT)
    [wheel] = (venv / "dist").glob("seamreach-*.whl")
    return wheel


def git_url(venv):
    """The last commit, without the working tree: a file that was never added is missed here."""
    program("git")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_an_install_runs_the_demo_from_an_empty_folder(source, tmp_path):
    venv, empty = tmp_path / "venv", tmp_path / "empty"
    empty.mkdir()
    run(sys.executable, "-m", "venv", venv, cwd=tmp_path)
    pip(venv, "install", "--no-compile", source(venv))

    shown = run(venv / "bin/seamreach", "demo", "--once", cwd=empty)

    assert "scripted" in shown.lower()
    assert "crm.ticket.read" in shown
    assert "refused" in shown
    assert list(venv.glob("lib/*/site-packages/seamreach/py.typed"))
    shutil.rmtree(venv)
