import json
import sys

import psutil
import pytest

from seamreach import ConfigError
from seamreach.runtime.gateway import Gateway, check_config
from seamreach.testing.waiting import eventually
from tests.support.gateway import KEY, refusal
from tests.support.mcp_server import SCRIPT

# With -P, the modules beside the script do not shadow others.
ORDERS = {"command": sys.executable, "args": ["-P", SCRIPT], "timeout_ms": 40_000}


@pytest.fixture(autouse=True)
def _little_grace(monkeypatch):
    monkeypatch.setattr("seamreach.connectors.mcp.stdio.GRACE_S", 0.2)
    monkeypatch.setattr("seamreach.reach.discovery.FIRST_WAIT_S", 60)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


async def about(served, key=KEY, **params):
    status, answer = await served.invoke("orders.about", params, key=key)
    assert status == 200, answer
    return answer["data"]["structuredContent"]


async def test_each_identity_has_a_process_with_only_its_own_environment_within_the_bound(gateway, monkeypatch):
    monkeypatch.setenv("GATEWAY_SECRET", "not-for-children")
    identities = {"a": {"bearer": "token-of-a"}, "b": {"bearer": "token-of-b"}}
    keys = {"identities": identities, "identity_env": {"token": "ORDERS_TOKEN"}, "env": {"AUTH_MODE": "disabled"}}
    async with gateway(**ORDERS, **keys, max_processes=1) as served:
        a, b = await about(served, KEY + "a"), await about(served, KEY + "b", spawn=True)
        assert (a["token"][::-1], b["token"][::-1]) == ("token-of-a", "token-of-b")
        bare = {"HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER", "LC_CTYPE"}
        assert set(a["env"]) - bare == {"ORDERS_TOKEN", "AUTH_MODE"}
        assert (a["meta"]["seamreach/caller"], b["meta"]["seamreach/caller"]) == ("a", "b")
        echoed = await served.invoke("orders.set", {"state": "disabled", "none": None}, key=KEY + "b")
        assert echoed[1]["data"]["structuredContent"] == {"state": "disabled", "none": None}
        assert not psutil.pid_exists(a["pid"])
    assert not psutil.pid_exists(b["pid"])
    assert await eventually(lambda: is_gone(b["grandchild"]), 10)


@pytest.mark.parametrize("era", ["--modern", "--legacy"])
async def test_a_deadline_cancels_and_a_crash_leaves_the_write_in_doubt(gateway, tmp_path, era):
    def noted():
        return (tmp_path / "noted.txt").read_text().split()

    async with gateway(
        **ORDERS | {"args": ["-P", SCRIPT, era]}, actions={"orders.hang": {"timeout_ms": 500}}
    ) as served:
        first = await about(served, spawn=True)
        assert (first["version"] < "2026") == (era == "--legacy")
        await served.gateway.snapshot.catalog.connectors["orders"].probe("orders")
        assert (await refusal(served.reach.invoke("orders.hang"))).code == "outcome_unknown"
        assert await eventually(lambda: "cancelled" in noted(), 10)
        assert (await refusal(served.reach.invoke("orders.crash"))).code == "outcome_unknown"
        assert await eventually(lambda: is_gone(first["grandchild"]), 10)
        assert noted().count("crash") == 1


async def test_an_idle_process_ends_and_only_a_call_starts_another(gateway):
    async with gateway(**ORDERS, idle_ms=300) as served:
        first = await about(served)
        assert await eventually(lambda: not psutil.pid_exists(first["pid"]), 10)
        connector = served.gateway.snapshot.catalog.connectors["orders"]
        await connector.probe("orders")
        assert "orders.echo" in await connector.discover()
        assert not [child for child in psutil.Process().children() if SCRIPT in child.cmdline()]
        assert (await about(served, again=True))["pid"] != first["pid"]


async def test_a_reload_keeps_the_process_unless_it_changes_how_it_runs(tmp_path):
    file = tmp_path / "seamreach.yaml"

    async def running(**keys):
        file.write_text(json.dumps({"connectors": {"orders": {"type": "mcp", **ORDERS, **keys}}}))
        await gateway.reload()
        return children()

    def children():
        return {
            child.pid for child in psutil.Process().children() if not is_gone(child.pid) and SCRIPT in child.cmdline()
        }

    file.write_text("{}")
    async with Gateway(file) as gateway:
        [first] = await running()
        assert await running(actions={"orders.echo": {"effect": "read"}}) == {first}
        assert gateway.snapshot.catalog.actions["orders.echo"].effect == "read"
        await running(env={"REGION": "eu"})
        assert await eventually(lambda: not psutil.pid_exists(first), 10)
        assert len(children()) == 1
    assert not children()


@pytest.mark.parametrize(
    ("keys", "reason"),
    [
        ({"command": "./missing"}, "No such file"),
        (
            {"command": "sh", "args": ["-c", "echo bad key $API_KEY >&2"], "env": {"API_KEY": "key-0123456789"}},
            "bad key",
        ),
        ({"command": "sleep", "args": [100], "startup_timeout_ms": 100}, "startup_timeout_ms"),
    ],
)
async def test_a_server_that_cannot_start_says_why_and_ran_nothing(gateway, keys, reason):
    async with gateway(**keys, retries=0, actions={"orders.set": {"params": {"type": "object"}}}) as served:
        error = await refusal(served.reach.invoke("orders.set"))
        assert error.code == "upstream_failed"
        assert reason in error.message
        assert "key-0123456789" not in error.message


async def test_check_starts_nothing_and_finds_a_credential_that_would_not_arrive(tmp_path):
    orders = {"type": "mcp", "command": "touch", "args": [str(tmp_path / "started")]}
    await check_config({"connectors": {"orders": orders}})
    assert not (tmp_path / "started").exists()
    with pytest.raises(ConfigError, match="identity_env"):
        await check_config({"connectors": {"orders": orders | {"identities": {"a": {"bearer": "token-of-a"}}}}})
