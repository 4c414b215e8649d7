import asyncio
import json
import signal

import pytest
from aiohttp import web
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from prometheus_client.parser import text_string_to_metric_families

from seamreach import Agent, Seam
from seamreach.testing import Call, Say, ScriptedProvider
from tests.support.downstream import Answer, downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, gateway_process, running_gateway
from tests.support.ports import free_port

READ = ("crm.contact.read", {"id": "C-1"})


async def scrape(served):
    async with served.http.get(f"{served.url}/metrics", headers={"Authorization": f"Bearer {ADMIN_KEY}"}) as response:
        return await response.text()


@pytest.fixture
async def collector():
    """The spans that arrive, and the config that sends them."""
    spans, port = [], free_port()

    async def collect(request):
        assert request.headers["x-token"] == "collector-token"
        for resource in ExportTraceServiceRequest.FromString(await request.read()).resource_spans:
            spans.extend(span for scope in resource.scope_spans for span in scope.spans)
        return web.Response()

    app = web.Application()
    app.router.add_post("/v1/traces", collect)
    await (runner := web.AppRunner(app)).setup()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    otlp = {"endpoint": f"http://127.0.0.1:{port}", "headers": {"x-token": "collector-token"}}
    yield spans, {"telemetry": {"otlp": otlp}}
    await runner.cleanup()


async def test_one_trace_runs_from_the_agent_to_the_system(collector, tmp_path):
    spans, tracing = collector
    async with (
        downstream() as system,
        ScriptedProvider([Say(calls=[Call("crm_contact_read", {"id": "C-private"})]), Say("Done.")]) as model,
    ):
        more = {
            "providers": {"p": {"protocol": "openai-chat", "base_url": model.url + "/v1", "api_key": "dummy"}},
            "agents": {"support": {"models": ["p/*"]}},
        }
        async with (
            running_gateway(crm_config(system.url, more, tracing), tmp_path) as served,
            Seam(url=served.url, key=KEY) as seam,
        ):
            with TracerProvider().get_tracer("agent").start_as_current_span("ticket") as own:
                done = await Agent(seam, reach=served.reach, model="p/m").run("Who is it?")
            kinds = [record.kind for record in await served.gateway.records(done.trace_id)]

    trace, parent = (f"{own.context.trace_id:032x}", f"{own.context.span_id:016x}")
    assert kinds == ["model", "action", "model"]
    assert [span.name for span in spans] == ["chat p/m", "execute_tool crm.contact.read", "chat p/m"]
    assert {(span.trace_id.hex(), span.parent_span_id.hex()) for span in spans} == {(trace, parent)}
    assert system.requests[0].headers["traceparent"] == f"00-{trace}-{spans[1].span_id.hex()}-01"
    assert "gen_ai.usage.output_tokens" in {attribute.key for attribute in spans[0].attributes}
    assert "C-private" not in str(spans)


async def test_another_operation_has_its_own_name_and_units(collector, tmp_path):
    spans, tracing = collector
    async with ScriptedProvider() as model:
        provider = model.config() | {"dialect": {"price": {"searches": 2}}}
        more = {"providers": {"p": provider}, "agents": {"support": {"models": ["p/*"]}}}
        async with (
            running_gateway(crm_config(model.url, more, tracing), tmp_path) as served,
            Seam(url=served.url, key=KEY) as seam,
        ):
            await seam.rerank("moon", ["the moon"], model="p/r")
            await served.gateway.records("none")  # This waits for the records to be written.
            families = text_string_to_metric_families(await scrape(served))

    values = {(each.name, each.labels.get("unit")): each.value for family in families for each in family.samples}
    assert (values["seamreach_units_total", "searches"], values["seamreach_cost_dollars_total", None]) == (1, 0.002)
    assert [span.name for span in spans] == ["rerank p/r"]
    assert "seamreach.usage.searches" in {attribute.key for attribute in spans[0].attributes}


async def test_a_call_over_mcp_follows_the_mcp_conventions(collector, tmp_path):
    spans, tracing = collector
    own, http = (f"00-{digit * 32}-{digit * 16}-01" for digit in "12")
    headers = {"Authorization": f"Bearer {KEY}", "MCP-Protocol-Version": "2025-06-18", "traceparent": http}
    calls = [
        {"name": "crm_contact_read", "arguments": READ[1], "_meta": {"traceparent": own}},
        {"name": "crm_contact_read"},
        {"name": "made_up"},
    ]
    async with downstream() as system, running_gateway(crm_config(system.url, tracing), tmp_path) as served:
        for params in calls:
            body = {"jsonrpc": "2.0", "id": 7, "method": "tools/call", "params": params}
            async with served.http.post(f"{served.url}/mcp", json=body, headers=headers) as response:
                assert response.status == 200

    done, refused, unknown = ({each.key: each.value.string_value for each in span.attributes} for span in spans)
    assert [span.name for span in spans] == ["tools/call crm_contact_read"] * 2 + ["tools/call"]
    assert [span.parent_span_id.hex() for span in spans] == ["1" * 16, "2" * 16, "2" * 16]
    assert [[link.trace_id.hex() for link in span.links] for span in spans] == [["2" * 32], [], []]
    assert {key: value for key, value in done.items() if not key.startswith("seamreach.")} == {
        "mcp.method.name": "tools/call",
        "mcp.protocol.version": "2025-06-18",
        "jsonrpc.request.id": "7",
        "client.address": "127.0.0.1",
        "network.transport": "tcp",
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": "crm_contact_read",
        "gen_ai.agent.name": "support",
    }
    assert (refused["error.type"], refused["seamreach.outcome"]) == ("tool_error", "invalid_params")
    assert unknown["error.type"] == unknown["rpc.response.status_code"] == "-32602"


async def test_workers_add_up_their_metrics_and_log_failures_as_json(tmp_path):
    async with downstream() as system, gateway_process(crm_config(system.url), tmp_path, "--workers", 2) as served:
        await asyncio.gather(*(served.invoke(*READ) for _ in range(40)))
        await asyncio.gather(*(served.invoke(f"made.up{number}") for number in range(20)))
        system.default = Answer({}, status=500)
        await served.invoke("crm.ticket.create", request_id="r-1")
        calls = {}
        async with asyncio.timeout(10):
            while sum(calls.values()) < 61:  # the other worker counts a call just after answering it
                samples = [
                    each for family in text_string_to_metric_families(await scrape(served)) for each in family.samples
                ]
                calls = {
                    (s.labels["name"], s.labels["blame"]): s.value for s in samples if s.name == "seamreach_calls_total"
                }
        served.process.send_signal(signal.SIGTERM)
        lines = [json.loads(line) for line in (await served.process.stderr.read()).splitlines()]

    assert calls == {(READ[0], "ok"): 40, ("", "mistake"): 20, ("crm.ticket.create", "failed"): 1}
    assert [(line["request_id"], line["agent"]) for line in lines if "request_id" in line] == [("r-1", "support")]
