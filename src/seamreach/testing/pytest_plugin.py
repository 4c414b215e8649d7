"""pytest fixtures. Every pytest run imports this module, so the rest of seamreach loads only inside them."""

import os
from collections.abc import Generator, Iterator
from ipaddress import ip_address
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from seamreach.core.net import Transport
    from seamreach.llm.providers import Target
    from seamreach.testing.provider import ScriptedProvider

_BLOCKED = pytest.StashKey[list[str]]()
_CLOUD_KEYS = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "GOOGLE_APPLICATION_CREDENTIALS")


@pytest.fixture
def scripted_provider(no_real_providers: None) -> Iterator["ScriptedProvider"]:
    """A running `ScriptedProvider`, with real providers blocked. Give it turns with `.play(script)`."""
    from seamreach.testing.provider import ScriptedProvider

    with ScriptedProvider() as provider:
        yield provider


@pytest.fixture
def no_real_providers(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[None]:
    """Clears provider keys, and fails the test if seamreach calls a model anywhere but on loopback."""
    from seamreach.llm.adapter import HttpAdapter
    from seamreach.llm.chunks import ModelError
    from seamreach.llm.presets import PRESETS

    keys = [name for preset in PRESETS.values() for name in (*preset.key_variables, *preset.bearer_variables)]
    for name in (*keys, *_CLOUD_KEYS):
        monkeypatch.delenv(name, raising=False)
    # A proxy would carry even a call to loopback off this machine.
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*":
        monkeypatch.setenv("no_proxy", ",".join(filter(None, (direct, "127.0.0.1,localhost,::1"))))
    blocked = request.node.stash[_BLOCKED] = []
    transport_for = HttpAdapter.transport_for

    def only_on_loopback(adapter: HttpAdapter, target: "Target") -> "Transport":
        if _is_loopback(target.url.host or ""):
            return transport_for(adapter, target)
        blocked.append(
            f"the test called the model {target.name} at {target.url.origin()}, but real providers are blocked. "
            "Give the seam `scripted_provider.config()` as that provider, or a `ScriptedModel`."
        )
        raise ModelError.of("denied", blocked[-1])

    monkeypatch.setattr(HttpAdapter, "transport_for", only_on_loopback)
    yield
    _report(blocked)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, None, None]:
    # The code under test may have swallowed the failure, or fallen back from it.
    try:
        return (yield)
    finally:
        _report(item.stash.get(_BLOCKED, []))


def _report(blocked: list[str]) -> None:
    if blocked:
        message = "\n".join(dict.fromkeys(blocked))
        blocked.clear()
        raise pytest.fail.Exception(message, pytrace=False) from None


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
