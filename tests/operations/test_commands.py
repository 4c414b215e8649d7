import asyncio
import json

import aiohttp
import jsonschema_rs
import pytest
import yaml

from seamreach.cli.terminal import print_table
from seamreach.core.errors import ConfigError
from seamreach.runtime.gateway import check_config
from seamreach.testing import ScriptedProvider
from tests.support.cli import imports_of, seamreach, start
from tests.support.downstream import downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, running_gateway
from tests.support.ports import free_port

READ = ("crm.contact.read", {"id": "C-1"})


def gateway_in(folder, config):
    """With its config on disk too, for the commands that work locally."""
    (folder / "seamreach.yaml").write_text(json.dumps(config))
    return running_gateway(config, folder)


async def test_logs_usage_and_actions_agree_locally_and_by_url(tmp_path):
    async with downstream() as system, gateway_in(tmp_path, crm_config(system.url)) as served:
        remote = ("--url", served.url, "--key", ADMIN_KEY)
        await served.invoke(*READ, request_id="left-out")
        await served.invoke(*READ, request_id="first")
        following = await start("logs", "-f", "-n", 1, "--json", *remote, cwd=tmp_path)
        try:
            lines = [await following.stdout.readline()]
            await served.invoke("crm.contact.read", {}, request_id="second", context={"user_stamp": "[red]\x9b2J"})
            lines.append(await following.stdout.readline())
        finally:
            following.kill()
            await following.communicate()
        assert [json.loads(line)["request_id"] for line in lines] == ["first", "second"]

        for command in (["logs"], ["usage", "--by", "user"], ["actions"]):
            local, by_url = await asyncio.gather(*(seamreach(*command, *how, cwd=tmp_path) for how in ((), remote)))
            assert (local.code, local.out) == (0, by_url.out), local.err
            assert "\x9b" not in local.out
            assert {"logs": "invalid_params", "usage": "[red]", "actions": "crm.ticket.create"}[command[0]] in local.out
        (await seamreach("usage", "--by", "colour", cwd=tmp_path)).assert_refused("--by")
        for how in ((), ("--follow",)):
            (await seamreach("logs", "--outcome", "faild", *how, cwd=tmp_path)).assert_refused('Did you mean "failed"?')


async def test_an_operators_change_names_its_subject_and_a_failed_model_call_shows_no_usage(tmp_path):
    provider = {"protocol": "openai-chat", "base_url": f"http://127.0.0.1:{free_port()}", "api_key": "dummy"}
    config = {
        "admin": {"key": ADMIN_KEY},
        "providers": {"p": provider},
        "recovery": {"attempts": 1},
        "agents": {"support": {"key": KEY, "models": ["*"]}},
    }
    chat = {"model": "p/m", "messages": [{"role": "user", "content": "Hi"}]}
    async with gateway_in(tmp_path, config) as served, aiohttp.ClientSession(served.url) as http:
        for path, key, body in (
            ("/v1/chat/completions", KEY, chat),
            ("/admin/agents/support/suspend", ADMIN_KEY, None),
        ):
            (await http.post(path, json=body, headers={"authorization": f"Bearer {key}"})).close()

    lines = (await seamreach("logs", cwd=tmp_path)).out.splitlines()
    call, change = await asyncio.gather(*(seamreach("trace", line.split()[-1], cwd=tmp_path) for line in lines))
    assert "suspend support" in lines[1]
    assert [line.split()[0] for line in call.out.splitlines()] == [
        "p/m",
        "request",
        "caller",
        "checks",
        "attempt",
        "error",
    ]
    assert [line.split()[0] for line in change.out.splitlines()] == ["suspend", "request", "operator", "params"]


async def test_switches_work_locally_and_from_the_consoles_address(tmp_path):
    async with downstream() as system, gateway_in(tmp_path, crm_config(system.url)) as served:
        remote = ("--url", f"{served.url}/console/#/agents?name=support", "--key", ADMIN_KEY)

        async def until_calls_end_in(status):
            async with asyncio.timeout(20):
                while (await served.invoke(*READ))[0] != status:  # noqa: ASYNC110
                    await asyncio.sleep(0.05)

        for command, how, status in (
            (("suspend", "support"), (), 403),
            (("resume", "support"), remote, 200),
            (("drain", "crm", "--instance", system.url), remote, 503),
            (("restore", "crm"), (), 200),
        ):
            outcome = await seamreach(*command, *how, cwd=tmp_path)
            assert (outcome.code, command[1] in outcome.out) == (0, True), outcome
            await until_calls_end_in(status)

        misspelt, elsewhere, made = await asyncio.gather(
            seamreach("resume", "suport", *remote, cwd=tmp_path),
            seamreach("suspend", "support", "--data", "another-folder", cwd=tmp_path),
            seamreach("keys", "create", "ci", "--agent", "support", cwd=tmp_path),
        )
        misspelt.assert_refused('Did you mean "support"?')
        elsewhere.assert_refused("holds no records")
        assert made.code == 0, made
        changes = (await served.request("/admin/calls?kind=operator", key=ADMIN_KEY))[1]["records"]
    assert [(change["action"], change["via"]) for change in reversed(changes)] == [
        *(("suspend", "local"), ("resume", "http"), ("drain", "http"), ("restore", "local"), ("create key", "local"))
    ]


@pytest.mark.parametrize("command", ["actions", "pending", "suspend support"])
async def test_a_command_for_a_running_gateway_loads_none_of_its_own(command, tmp_path):
    remote = ("--url", f"http://127.0.0.1:{free_port()}", "--key", ADMIN_KEY)
    outcome, loaded = await imports_of(*command.split(), *remote, cwd=tmp_path)
    outcome.assert_refused("not available")
    assert "httptools" in loaded
    assert not loaded & {"seamreach.runtime.gateway", "seamreach.server", "sqlite3", "starlette"}


async def test_the_mcp_bridge_loads_no_gateway(tmp_path):
    outcome, loaded = await imports_of("mcp", "--url", f"http://127.0.0.1:{free_port()}", "--key", KEY, cwd=tmp_path)
    assert (outcome.code, loaded & {"seamreach.runtime.gateway", "starlette"}) == (0, set())


async def test_reading_the_local_store_loads_no_http_client(tmp_path):
    (tmp_path / "seamreach.yaml").write_text(json.dumps(crm_config("http://127.0.0.1:1")))
    await seamreach("keys", "create", "ci", "--agent", "support", cwd=tmp_path)
    outcome, loaded = await imports_of("logs", cwd=tmp_path)
    assert ("create key ci" in outcome.out, "httptools" in loaded) == (True, False)


async def test_a_live_check_says_what_to_fix_and_calls_no_action(tmp_path):
    dead = f"http://127.0.0.1:{free_port()}"
    async with downstream() as system:
        more = {
            "connectors": {"erp": {"type": "http", "base_url": dead, "actions": {"erp.read": {"path": "/"}}}},
            "providers": {name: {"protocol": "openai-chat", "base_url": dead, "api_key": "dummy"} for name in "pq"},
            "models": {"main": "p/m"},
            "recovery": {"attempts": 1},
            "oidc": {"corp": {"issuer": dead, "audience": "gateway"}},
        }
        (tmp_path / "seamreach.yaml").write_text(json.dumps(crm_config(system.url, more)))
        outcome = await seamreach("check", "--live", "--json", cwd=tmp_path)

    findings = {finding["name"]: finding for finding in json.loads(outcome.out)["live"]}
    verdicts = {name: finding["ok"] for name, finding in findings.items()}
    assert verdicts == {
        "store": True,
        "model p/m": False,
        "provider q": False,
        "connector crm": True,
        "connector erp": False,
        "oidc corp": False,
    }
    assert findings["provider q"]["detail"].startswith("network: q: cannot connect")
    assert "connectors.erp.base_url" in findings["connector erp"]["detail"]
    assert (outcome.code, [request.method for request in system.requests]) == (1, ["HEAD"])


async def test_a_live_check_asks_each_model_what_its_name_suggests(tmp_path):
    async with ScriptedProvider() as provider:
        models = {"embed": "p/text-embedding-3-small", "rank": "p/bge-reranker", "hear": "p/whisper-1"}
        (tmp_path / "seamreach.yaml").write_text(json.dumps({"providers": {"p": provider.config()}, "models": models}))
        outcome = await seamreach("check", "--live", "--json", cwd=tmp_path)

    verdicts = {finding["name"]: finding["ok"] for finding in json.loads(outcome.out)["live"]}
    assert [verdicts[f"model {name}"] for name in models.values()] == [True, True, None]
    assert (len(provider.retrievals), provider.requests) == (2, [])


async def test_a_live_check_goes_on_past_a_missing_secret(tmp_path):
    async with downstream() as system:
        more = {
            "admin": {"key": "file://absent"},
            "connectors": {"crm": {"identities": {"writer": {"bearer": "env://ABSENT"}}}},
        }
        (tmp_path / "seamreach.yaml").write_text(json.dumps(crm_config(system.url, more)))
        outcome = await seamreach("check", "--live", "--json", cwd=tmp_path)

    verdicts = {finding["name"]: finding["ok"] for finding in json.loads(outcome.out)["live"]}
    missing = {"secret file://absent": False, "secret env://ABSENT": False}
    assert (outcome.code, verdicts) == (1, {"store": True, "connector crm": True, **missing})


@pytest.mark.parametrize(
    ("config", "place"),
    [
        ({"cluster": {"postgres": "env://ABSENT"}}, "cluster.postgres"),
        ({"telemetry": {"otlp": {"endpoint": "http://127.0.0.1:1", "headers": {"a": "env://ABSENT"}}}}, "headers.a"),
    ],
)
async def test_a_check_reads_the_secrets_that_only_starting_needs(config, place):
    with pytest.raises(ConfigError, match=f"{place}: the environment variable ABSENT"):
        await check_config(config)


def test_a_table_in_a_pipe_keeps_each_row_on_one_line(capsys):
    print_table(["agent", "calls"], [["a" * 300, 1]])
    assert capsys.readouterr().out.splitlines()[1].split() == ["a" * 300, "1"]


@pytest.mark.parametrize(
    ("config", "is_valid"),
    [
        (crm_config("http://127.0.0.1:1"), True),
        ({"agents": {"a": {"allow": "crm.*"}}, "providers": None}, True),
        ({"agents": {"a": {"alow": []}}}, False),
        ({"connectors": {"crm": {"type": "sql", "base_url": "x"}}}, False),
    ],
)
def test_the_schema_judges_a_config_as_the_reader_does(config, is_valid):
    from seamreach.runtime.operations.config_schema import config_schema

    assert jsonschema_rs.is_valid(config_schema(), config) == is_valid


async def test_init_points_editors_to_a_schema_that_its_config_follows(tmp_path):
    await seamreach("init", cwd=tmp_path)
    text = (tmp_path / "seamreach.yaml").read_text()
    schema = json.loads((tmp_path / text.splitlines()[0].partition("$schema=")[2]).read_text())

    jsonschema_rs.validate(schema, yaml.safe_load(text))
    assert json.loads((await seamreach("check", "--schema", cwd=tmp_path)).out) == schema
