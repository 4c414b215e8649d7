"""A number keeps every digit, on each way into the gateway, on to the system, and back."""

import asyncio
import json
from decimal import Decimal

import pytest

from seamreach import BaseConnector, Reach, ReachError, Seam, Tool, sync
from tests.connectors.service.running import services, shop_config
from tests.support.cli import seamreach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import ADMIN_KEY, KEY, refusal, running_gateway

LONG, NEIGHBOUR = "99999999999999.99", "99999999999999.98"
PARAMS = {"amount": Decimal(LONG), "more": [Decimal("1.123456789012345678"), 10**30 + 1]}
TEXT = f'{{"amount":{LONG},"more":[1.123456789012345678,{10**30 + 1}]}}'
OPEN = {"additionalProperties": True}
JSON = {"content-type": "application/json"}


class Own(BaseConnector):
    def declare_actions(self):
        return {"own.read": {"effect": "read", "params": OPEN}, "own.write": {"params": OPEN}}

    async def invoke(self, action, params, context):
        if params.pop("fail", False):
            raise ReachError("upstream_rejected", "No.", details=params)
        return {"mean": float(params["mean"])} if "mean" in params else params


def exactly(text):
    return json.loads(text, parse_float=Decimal)


def as_text(value):
    """As `str()` shows each number."""
    return str(value).replace("'", '"').replace(" ", "")


@pytest.fixture
async def bank():
    async with downstream() as system:
        system.default = lambda received: Answer(received.body or b"{}", headers=JSON)
        yield system


@pytest.fixture
def config(bank, tmp_path):
    (tmp_path / "seamreach.yaml").write_text(f"""
admin: {{key: {ADMIN_KEY}}}
connectors:
  own: {{type: "{__name__}:Own"}}
  bank:
    type: http
    base_url: {bank.url}
    record: true
    actions:
      pay: {{method: POST, path: /pay, params: {json.dumps(OPEN)}}}
      pay.held: {{method: POST, path: /pay, params: {json.dumps(OPEN)}}}
      pay.capped: {{method: POST, path: /pay, params: {{properties: {{amount: {{maximum: {LONG}}}, fee: {{}}}}}}}}
      pay.form:
        method: POST
        path: /pay
        body: {{limit: {LONG}, sum: "{{amount}}"}}
        params: {{properties: {{amount: {{}}}}}}
      quote: {{path: /quote, cache_ms: 60000, params: {{properties: {{amount: {{type: number}}}}}}}}
agents:
  support:
    key: {KEY}
    allow: "*"
    policies:
      - {{actions: pay.held, approval: true}}
      - {{actions: pay.capped, fixed: {{fee: 0.123456789012345678}}, values: {{amount: {{min: {LONG}}}}}}}
""")
    return tmp_path / "seamreach.yaml"


@pytest.fixture
async def served(config, tmp_path):
    async with running_gateway(config, tmp_path) as served:
        yield served


async def send(served, path, body=None, key=KEY):
    method, headers = "POST" if body else "GET", {"Authorization": f"Bearer {key}"}
    async with served.http.request(method, served.url + path, data=body, headers=headers) as response:
        return await response.text()


async def test_an_envelope_and_its_repeat_and_its_record(served, bank):
    envelope = f'{{"action": "pay", "request_id": "r-1", "params": {TEXT}}}'
    answers = [await send(served, "/v1/invoke", envelope) for _ in range(2)]
    conflict = await send(served, "/v1/invoke", envelope.replace(LONG, NEIGHBOUR))

    assert [exactly(each.body) for each in bank.requests] == [PARAMS]
    assert [exactly(answer)["data"] for answer in answers] == [PARAMS] * 2
    assert exactly(conflict)["error"]["code"] == "request_conflict"
    assert TEXT in await send(served, "/v1/calls/r-1")
    for path in ("/admin/calls/r-1", "/admin/calls?request_id=r-1"):
        assert TEXT in await send(served, path, key=ADMIN_KEY)


@pytest.mark.parametrize("way", ["http", "bridge", "local"])
async def test_mcp(served, bank, tmp_path, way):
    call = f'{{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {{"name": "pay", "arguments": {TEXT}}}}}'
    if way == "http":
        answer = await send(served, "/mcp", call)
    else:
        options = ["--url", served.url, "--key", KEY] if way == "bridge" else ["--data", "other"]
        answer = (await seamreach("mcp", *options, cwd=tmp_path, stdin=call.encode())).out

    result = exactly(answer)["result"]
    assert exactly(bank.requests[0].body) == result["structuredContent"] == PARAMS
    assert exactly(result["content"][0]["text"]) == PARAMS


@pytest.mark.parametrize("way", ["remote", "local"])
async def test_the_python_client_with_batches_references_and_errors(served, config, bank, tmp_path, way):
    local = Reach.local(config, agent="support", data=tmp_path / "other")
    async with served.reach if way == "remote" else local as reach:
        assert as_text(result := await reach.invoke("own.write", PARAMS)) == TEXT
        assert as_text(await reach.invoke("pay", result)) == TEXT
        assert as_text((await refusal(reach.invoke("own.read", PARAMS | {"fail": True}))).details) == TEXT
        results = await reach.batch(
            [
                {"id": "a", "action": "own.read", "params": PARAMS},
                {"id": "b", "action": "pay", "params": {"sum": {"$from": "a/amount"}}},
                {"id": "c", "action": "own.read", "params": PARAMS | {"fail": True}},
            ]
        )
    assert as_text(results["a"]) == as_text(results["c"].details) == TEXT
    assert [exactly(each.body) for each in bank.requests] == [PARAMS, {"sum": Decimal(LONG)}]


async def test_the_blocking_client(served):
    def invoke():
        with sync.Reach(served.url, key=KEY) as reach:
            return reach.invoke("pay", PARAMS)

    assert as_text(await asyncio.to_thread(invoke)) == TEXT


async def test_the_commands_that_call_approve_and_trace(served, bank, tmp_path):
    async def command(*words, key=ADMIN_KEY):
        return (await seamreach(*words, "--url", served.url, "--key", key, cwd=tmp_path)).out

    assert exactly(await command("call", "pay", f"amount={LONG}", key=KEY)) == {"amount": Decimal(LONG)}
    await command("call", "pay.held", TEXT, "--request-id", "r-1", key=KEY)
    assert LONG in await command("pending")
    listed = await send(served, "/admin/pending", key=ADMIN_KEY)
    assert TEXT in listed
    await command("pending", "approve", exactly(listed)["items"][0]["id"])

    neighbour = PARAMS | {"amount": Decimal(NEIGHBOUR)}
    assert (await refusal(served.reach.invoke("pay.held", neighbour))).code == "approval_required"
    assert exactly(await command("call", "pay.held", TEXT, key=KEY)) == PARAMS
    assert TEXT in await command("trace", "r-1")


async def test_the_configs_own_numbers(served, bank):
    await served.reach.invoke("pay.capped", {"amount": Decimal(LONG)})
    await served.reach.invoke("pay.form", {"amount": Decimal(LONG)})
    above = await refusal(served.reach.invoke("pay.capped", {"amount": Decimal(LONG + "1")}))
    below = await refusal(served.reach.invoke("pay.capped", {"amount": Decimal(NEIGHBOUR + "9")}))

    assert (above.code, below.code) == ("invalid_params", "policy_violation")
    assert [exactly(each.body) for each in bank.requests] == [
        {"amount": Decimal(LONG), "fee": Decimal("0.123456789012345678")},
        {"limit": Decimal(LONG), "sum": Decimal(LONG)},
    ]
    assert f'"maximum":{LONG}' in await send(served, "/v1/actions")


async def test_the_cache_and_the_snapshots_tell_neighbours_apart(config, bank, tmp_path):
    bank.default = lambda received: Answer(received.target.partition("=")[2].encode(), headers=JSON)
    async with running_gateway(config, tmp_path) as served:
        for amount in (LONG, NEIGHBOUR, LONG):
            assert str(await served.reach.invoke("quote", {"amount": Decimal(amount)})) == amount
    assert len(bank.requests) == 2

    stand_in = {"type": "snapshots", "path": str(snapshots := tmp_path / ".seamreach/snapshots")}
    offline = {"connectors": {"bank": stand_in}, "agents": {"support": {"allow": "*"}}}
    async with Reach.local(offline, agent="support", data=tmp_path / "other") as reach:
        for amount in (NEIGHBOUR, LONG):
            assert str(await reach.invoke("quote", {"amount": Decimal(amount)})) == amount

    bank.default = Answer(NEIGHBOUR.encode(), headers=JSON)
    replayed = await seamreach("replay", snapshots, cwd=tmp_path)
    assert f"{LONG} -> {NEIGHBOUR}" in replayed.out
    assert "1 same, 1 different" in replayed.out


async def test_a_connector_service(tmp_path):
    async with running_gateway(shop_config(), tmp_path) as served, services(served.url, tmp_path, "Shop"):
        result = await served.reach.invoke("shop.read", {"echo": PARAMS})
    assert as_text({name: result[name] for name in PARAMS}) == TEXT


@pytest.mark.parametrize("number", [float("nan"), float("inf"), Decimal("-Infinity")])
async def test_nan_and_infinity_are_refused_as_parameters(served, bank, number):
    errors = [
        await refusal(served.reach.invoke("pay", {"amounts": [number]})),
        await refusal(served.reach.batch([{"id": "a", "action": "pay", "params": {"amount": number}}])),
    ]
    assert [error.code for error in errors] == ["invalid_request"] * 2
    for text in ("NaN", "1e999"):
        assert "invalid_request" in await send(served, "/v1/invoke", f'{{"action":"pay","params":{{"a":{text}}}}}')
    assert not bank.requests


async def test_nan_in_a_result_is_never_null_and_a_write_still_succeeds(served):
    assert (await refusal(served.reach.invoke("own.read", {"mean": "nan"}))).code == "upstream_failed"
    assert "succeeded" in (await served.reach.invoke("own.write", {"mean": "inf"}))["note"]


@pytest.mark.parametrize("name", ["api.json", "api.yaml"])
async def test_an_imported_schema(tmp_path, name):
    parameter = {"name": "amount", "in": "query", "schema": {"type": "number", "maximum": "LONG"}}
    paths = {"/quote": {"get": {"operationId": "quote", "parameters": [parameter], "responses": {}}}}
    api = {"openapi": "3.1.0", "info": {"title": "Bank"}, "servers": [{"url": "http://127.0.0.1"}], "paths": paths}
    (tmp_path / name).write_text("# YAML\n" * name.endswith("yaml") + json.dumps(api).replace('"LONG"', LONG))
    assert f"maximum: {LONG}" in (await seamreach("import", "openapi", name, cwd=tmp_path)).out


async def test_the_settings_of_a_model_and_a_share_take_long_numbers(tmp_path):
    (tmp_path / "seamreach.yaml").write_text("""
telemetry: {otlp: {endpoint: "http://127.0.0.1:1", sample: 0.10000000000000001}}
providers:
  own: {protocol: openai-chat, base_url: "http://127.0.0.1:1", dialect: {body: {top_p: 0.90000000000000002}}}
""")
    shown = await seamreach("ask", "--explain", "--json", "--model", "own/m", "hi", cwd=tmp_path)
    assert json.loads(shown.out)[0]["body"]["top_p"] == 0.9


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic", "gemini"])
async def test_an_actions_schema_serves_as_a_models_tool(served, protocol):
    schema = next(action.params for action in await served.reach.actions() if action.name == "pay.capped")
    provider = {"protocol": protocol, "base_url": "http://127.0.0.1:1"}
    async with Seam({"providers": {"own": provider}}) as seam:
        [target] = await seam.explain("Pay.", model="own/m", tools=[Tool("pay", "Pays.", schema)])
    assert "maximum" in json.dumps(target.body)
