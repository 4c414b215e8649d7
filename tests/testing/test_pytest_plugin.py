"""The plugin, in a pytest run of its own, as a user's project would meet it."""

import os
import re
import subprocess
import sys

import pytest

USER_TESTS = """
import asyncio, contextlib, os, socket, sys
import pytest

def test_untouched():
    assert os.environ["OPENAI_API_KEY"] == "dummy"
    assert not {"aiohttp", "msgspec", "seamreach.llm"} & set(sys.modules)

async def ask(provider_config, **config):
    from seamreach import Seam
    async with Seam({"providers": {"fake": provider_config}}) as seam:
        return (await seam.complete("hi", model="fake/any")).text

def test_sync(scripted_provider):
    scripted_provider.play(["One"])
    assert "OPENAI_API_KEY" not in os.environ
    assert asyncio.run(ask(scripted_provider.config())) == "One"

@pytest.mark.asyncio
async def test_asyncio(scripted_provider):
    scripted_provider.play(["Two"])
    assert await ask(scripted_provider.config("gemini")) == "Two"

@pytest.fixture
def anyio_backend():
    return "asyncio"

@pytest.mark.anyio
async def test_anyio(scripted_provider):
    scripted_provider.play(["Three"])
    assert await ask(scripted_provider.config("bedrock")) == "Three"

reached = []

@pytest.fixture
def watched(monkeypatch):
    def refuse(*args, **kwargs):
        reached.append(args)
        raise OSError("no network")
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)

OUTSIDE = {"base_url": "https://models.invalid/v1", "api_key": "dummy"}

def test_outside(scripted_provider, watched):
    asyncio.run(ask(OUTSIDE))

def test_swallowed(no_real_providers, watched):
    with contextlib.suppress(Exception):
        asyncio.run(ask(OUTSIDE))

def test_nothing_was_resolved_and_keys_are_back():
    assert reached == []
    assert os.environ["OPENAI_API_KEY"] == "dummy"
"""


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "test_user.py").write_text(USER_TESTS)
    plugins = ["seamreach.testing.pytest_plugin", "pytest_asyncio.plugin", "anyio.pytest_plugin"]
    command = [sys.executable, "-m", "pytest", "-v", *(f"-p{plugin}" for plugin in plugins)]
    env = os.environ | {"OPENAI_API_KEY": "dummy", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, check=False).stdout


def test_only_the_tests_that_call_a_real_provider_fail(report):
    assert re.findall(r"::(\w+)\S* (?:FAILED|ERROR)", report) == ["test_outside", "test_swallowed"], report
    assert "2 failed, 5 passed" in report


def test_the_failure_names_the_model_and_the_fix(report):
    assert "called the model fake/any at https://models.invalid, but real providers are blocked. Give" in report
