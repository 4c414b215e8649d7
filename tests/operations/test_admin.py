import asyncio

import aiohttp
import pytest

from seamreach import Seam
from seamreach.testing import Say, ScriptedProvider
from tests.support.downstream import Answer, downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, refusal, running_gateway

READ = ("crm.contact.read", {"id": "C-1"})


@pytest.fixture
async def system():
    async with downstream() as system:
        yield system


@pytest.fixture
async def config(system):
    async with ScriptedProvider([Say("Hello there.")] * 3) as provider:
        yield crm_config(
            system.url,
            {
                "providers": {"p": {"protocol": "openai-chat", "base_url": provider.url + "/v1", "api_key": "dummy"}},
                "connectors": {"crm": {"retries": 0, "actions": {"crm.contact.read": {"price_usd": 0.25}}}},
                "agents": {
                    "support": {"models": ["p/*"], "budgets": [{"actions": "crm.*", "calls": 10, "per": "day"}]}
                },
            },
        )


async def admin(served, path, body=None):
    status, answer = await served.request(f"/admin/{path}", body, key=ADMIN_KEY)
    assert status == 200, answer
    return answer


async def test_totals_keep_mistakes_apart_from_failures(system, config, tmp_path):
    async with running_gateway(config, tmp_path) as served, Seam(url=served.url, key=KEY) as seam:
        await served.reach.invoke(*READ, user_stamp="u-1")
        await refusal(served.reach.invoke("crm.contact.read", {}))
        await refusal(served.reach.invoke("made.up"))
        system.default = Answer({}, status=503)
        await refusal(served.reach.invoke(*READ))
        reply = await seam.complete("Hi", model="p/m")
        await served.gateway.services.audit.flush()

        [agent] = await admin(served, "usage?by=agent")
        assert [agent[name] for name in ("calls", "ok", "mistake", "failed", "cost_usd")] == [5, 2, 2, 1, 0.5]
        assert (agent["output_tokens"], agent["unpriced"]) == (reply.usage.output_tokens, 1)
        assert {row["of"]["name"]: row["calls"] for row in await admin(served, "usage?by=action")} == {
            READ[0]: 3,
            "": 1,
        }
        assert {row["of"]["end_user"]: row["calls"] for row in await admin(served, "usage?by=user")} == {
            "u-1": 1,
            "": 4,
        }
        [budget] = (await admin(served, "agents"))["agents"][0]["budgets"]
        assert budget["limit"] == 10
        assert budget["used"] >= 2
        [crm] = (await admin(served, "systems"))["connectors"]
        assert (crm["health"], crm["load"][0]["of"]["agent"]) == ("impaired", "support")


async def test_search_pages_through_every_match_once(config, tmp_path):
    async with running_gateway(config, tmp_path) as served:
        await asyncio.gather(*(served.invoke(*READ, request_id=f"r-{number}") for number in range(13)))
        await served.gateway.services.audit.flush()
        found, page = [], await admin(served, "calls?agent=support&limit=4")
        while found.extend(record["request_id"] for record in page["records"]) or page["next"]:
            page = await admin(served, f"calls?agent=support&limit=4&before={page['next']}")

        assert sorted(found) == sorted(f"r-{number}" for number in range(13))
        assert len((await admin(served, "calls?outcome=problems"))["records"]) == 3
        assert (await admin(served, "calls?action=crm.ticket.create"))["records"] == []
        assert (await served.request("/admin/calls?limit=x", key=ADMIN_KEY))[0] == 400


async def test_a_search_by_blame_finds_only_calls(system, config, tmp_path):
    config["agents"]["support"]["policies"] = [{"actions": "crm.ticket.*", "approval": True}]
    async with running_gateway(config, tmp_path) as served:
        await served.reach.invoke(*READ)
        await served.reach.invoke(*READ, dry_run=True)
        await refusal(served.reach.invoke("made.up"))
        held = await refusal(served.reach.invoke("crm.ticket.create", {"subject": "Late"}))
        await admin(served, f"pending/{held.details['approval_id']}", {"verdict": "approved"})
        system.default = Answer({}, status=503)
        await refusal(served.reach.invoke(*READ))

        for group, outcomes in {
            "problems": ["upstream_failed", "approval_required", "action_not_found"],
            "failed": ["upstream_failed"],
            "mistake": ["action_not_found"],
            "held": ["approval_required", "dry_run"],
            "approved": ["approved"],
        }.items():
            records = (await admin(served, f"calls?outcome={group}"))["records"]
            assert [record["outcome"] for record in records] == outcomes


async def test_the_gateways_own_address_leads_to_the_console(config, tmp_path):
    async with (
        running_gateway(config, tmp_path) as served,
        aiohttp.ClientSession() as http,
        http.get(served.url) as page,
    ):
        assert (page.status, page.url.path) == (200, "/console/")


async def test_a_suspension_stops_actions_and_models_and_outlasts_a_restart(system, config, tmp_path):
    async with running_gateway(config, tmp_path) as served:
        await admin(served, "keys", {"name": "ci", "agent": "support"})
        assert (await served.request("/admin/agents/key:ci/suspend", {}, key=ADMIN_KEY))[0] == 404  # no caller
        await admin(served, "agents/support/suspend", {})
    async with running_gateway(config, tmp_path) as served, Seam(url=served.url, key=KEY) as seam:
        assert "suspended" in (await refusal(served.reach.invoke(*READ))).message
        assert [chunk async for chunk in seam.stream("Hi", model="p/m")][-1].failure.kind == "denied"
        assert not system.requests

        await admin(served, "agents/support/resume", {})
        await served.reach.invoke(*READ)
        await served.gateway.services.audit.flush()
        records = (await admin(served, "calls?kind=operator"))["records"]
        assert [(record["operator"], record["action"]) for record in records] == [
            ("admin", "resume"),
            ("admin", "suspend"),
            ("admin", "create key"),
        ]


async def test_a_drained_connector_gets_no_calls_until_it_is_restored(system, config, tmp_path):
    async with running_gateway(config, tmp_path) as served:
        await admin(served, "connectors/crm/drain", {})
    async with running_gateway(config, tmp_path) as served:
        error = await refusal(served.reach.invoke(*READ))
        assert (error.code, "drained" in error.message, system.requests) == ("degraded", True, [])
        await admin(served, "connectors/crm/restore", {})
        await served.reach.invoke(*READ)


async def test_no_admin_route_opens_to_an_agent_or_a_stranger(config, tmp_path):
    async with running_gateway(config, tmp_path) as served:
        paths = (await served.request("/openapi.json"))[1]["paths"]
        routes = [(path, method) for path in paths for method in paths[path] if path.startswith(("/admin", "/metrics"))]
        assert len(routes) > 15
        for path, method in routes:
            for key in (KEY, None):
                status, _ = await served.request(path, {} if method == "post" else None, key=key)
                assert status in (401, 403), (path, method)
