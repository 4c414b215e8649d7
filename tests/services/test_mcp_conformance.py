"""The MCP project's conformance suite against /mcp."""

import json
import re
from contextlib import asynccontextmanager

import pytest
from aiohttp import web

from tests.support.downstream import Answer, downstream
from tests.support.gateway import KEY, running_gateway
from tests.support.isolation import bare_environment, loopback_only, run_program
from tests.support.servers import program

pytestmark = pytest.mark.services

PASSING = {
    "server-initialize",
    "ping",
    "tools-list",
    "tools-call-simple-text",
    "tools-call-error",
    "json-schema-2020-12",
    "dns-rebinding-protection",
}
NOT_APPLICABLE = {
    "the capability is not declared": "resources-.*|prompts-.*|logging-set-level|completion-complete",
    "an action's data is JSON, and so always text": "tools-call-(image|audio|embedded-resource|mixed-content)",
    "an action sends nothing before its result": "tools-call-with-(logging|progress)",
    "an action asks its caller nothing": "tools-call-(sampling|elicitation)|elicitation-.*",
    "there is no session, and no event stream": "server-sse-(polling|multiple-streams)",
}
ADDRESSED = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}},
    "properties": {"name": {"type": "string"}, "address": {"$ref": "#/$defs/address"}},
    "additionalProperties": False,
}


def config(url):
    """The tools that the suite asks for by name."""
    actions = {
        "test.simple_text": {"path": "/text"},
        "test.error_handling": {"path": "/missing"},
        "json.schema_2020_12_tool": {"method": "POST", "path": "/text", "params": ADDRESSED},
    }
    return {
        "connectors": {"suite": {"type": "http", "base_url": url, "actions": actions}},
        "agents": {"suite": {"key": KEY, "allow": list(actions)}},
    }


@asynccontextmanager
async def with_key(served):
    """The URL of a proxy that adds the key, which the suite cannot send. `Host` and `Origin` pass unchanged."""

    async def forward(request):
        headers = {**request.headers, "Authorization": f"Bearer {KEY}"}
        headers.pop("Transfer-Encoding", None)
        url, body = served.url + request.path, await request.read()
        async with served.http.request(request.method, url, headers=headers, data=body) as answer:
            return web.Response(status=answer.status, headers=answer.headers, body=await answer.read())

    runner = web.ServerRunner(web.Server(forward))
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0).start()
        yield f"http://127.0.0.1:{runner.addresses[0][1]}/mcp"
    finally:
        await runner.cleanup()


@loopback_only
async def test_every_scenario_passes_or_has_a_reason_not_to_apply(tmp_path):
    suite = [program("mcp-conformance"), "server", "--suite", "all", "--output-dir", "results"]
    async with (
        downstream() as system,
        running_gateway(config(system.url), tmp_path) as served,
        with_key(served) as url,
    ):
        system.default = lambda received: Answer("Some text.", status=200 if received.target == "/text" else 404)
        done = await run_program(*suite, "--url", url, cwd=tmp_path, env=bare_environment(tmp_path))

    checks = {
        re.fullmatch(r"server-(.*)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(file.read_text())
        for file in tmp_path.glob("results/*/checks.json")
    }
    applicable = {name for name in checks if not re.fullmatch("|".join(NOT_APPLICABLE.values()), name)}
    assert applicable == PASSING, done.stdout + done.stderr
    for name in applicable:
        assert {check["status"] for check in checks[name]} == {"SUCCESS"}, checks[name]
