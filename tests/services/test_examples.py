"""Runs each program in examples/ as its README says, with its config's addresses changed to servers on loopback."""

import asyncio
import json
import os
import re
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path
from subprocess import PIPE

import pytest
from ruamel.yaml import YAML

from seamreach.core.config.document import overlay
from seamreach.testing import Call, Say, ScriptedProvider
from tests.support import brokers, databases, mailboxes
from tests.support.chats import chat
from tests.support.cli import Outcome, seamreach
from tests.support.databases import clickhouse, clickhouse_server, mariadb, mariadb_server, postgres, postgres_server  # noqa: F401
from tests.support.downstream import Answer, downstream
from tests.support.gateway import KEY, gateway_process
from tests.support.grpc_server import grpc_server
from tests.support.mcp_server import mcp_http_server
from tests.support.ports import free_port

# ruff: noqa: F811
pytestmark = pytest.mark.services
EXAMPLES = Path(__file__).parents[2] / "examples"
ECHO = "shop.v1.Orders/Echo"


def install(example, folder, provider, **connectors):
    """Copies an example to `folder`, and returns its config, which now names the test's model and servers."""
    shutil.copytree(EXAMPLES / example, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*"))
    config = YAML(typ="safe").load(folder / "seamreach.yaml")
    models = dict.fromkeys(config["models"], "scripted/any")
    config = overlay(config, {"providers": {"scripted": provider.config()}, "models": models, "connectors": connectors})
    (folder / "seamreach.yaml").write_text(json.dumps(config))
    return config


@asynccontextmanager
async def started(program, *arguments, env):
    """In another folder than its own, as under cron."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, program, *arguments, cwd=program.parent.parent, env=os.environ | env, stdout=PIPE, stderr=PIPE
    )
    try:
        yield process
    finally:
        if process.returncode is None:
            process.kill()
            await process.communicate()


async def run(program, *arguments, env):
    async with started(program, *arguments, env=env) as process:
        out, err = await process.communicate()
    return Outcome(process.returncode, out.decode(), err.decode())


def login(prefix, server):
    return {f"{prefix}_USER": getattr(server, "USER", databases.ADMIN), f"{prefix}_PASSWORD": server.PASSWORD}


def tool_results(provider):
    """What the model had been told by its last turn, by tool."""
    blocks = [block for message in provider.requests[-1].request.messages for block in message.content]
    names = {block.id: block.name for block in blocks if block.type == "tool_call"}
    return [(names[block.call_id], block.text) for block in blocks if block.type == "tool_result"]


@pytest.fixture
def broker(tmp_path_factory):
    with brokers.rabbitmq(tmp_path_factory.mktemp("rabbitmq")) as running:
        yield running


def article(title, text, encoding="utf-8"):
    page = f"<html><head><title>{title}</title></head><body><article><p>{text}</p></article></body></html>"
    return Answer(page.encode(encoding), headers={"Content-Type": f"text/html; charset={encoding}"})


async def test_the_news_monitor_stores_each_story_once_and_announces_the_relevant(mariadb, broker, tmp_path):
    def judge(request):
        text = request.messages[-1].text
        return json.dumps({"relevant": "电池" in text or "battery" in text, "summary": text})

    async with downstream() as site, ScriptedProvider(judge) as provider, broker.channel() as channel:
        items = "".join(f"<item><link>{site.url}/{name}</link></item>" for name in ("cells", "late", "football"))
        pages = {
            "/feed": Answer(f'<rss version="2.0"><channel><title>Wire</title>{items}</channel></rss>'.encode()),
            "/cells": article("新工厂", "电池工厂今天开工。", "gbk"),
            "/football": article("Cup final", "The match ended 2-1 ⚽"),
        }
        site.default = lambda request: pages.get(request.target, Answer(status=404))
        queue = await channel.declare_queue("stories", durable=True)
        await mariadb.run((EXAMPLES / "news-monitor/schema.sql").read_text())
        servers = {"news": {"url": mariadb.address}, "queue": {"url": broker.config["url"]}}
        install("news-monitor", tmp_path, provider, web={"allow_private": ["127.0.0.1"]}, **servers)
        command = (tmp_path / "monitor.py", "batteries", f"{site.url}/feed")
        env = login("NEWS_DB", databases) | login("MQ", brokers)

        first = await run(*command, env=env)
        assert (first.code, first.out) == (1, f"新工厂: {site.url}/cells\n"), first
        assert first.err.startswith(f"Skipped {site.url}/late: ") and first.err.count("\n") == 1
        pages["/late"] = article("Recall", "The maker's battery is recalled.")
        assert await run(*command, env=env) == Outcome(0, f"Recall: {site.url}/late\n", "")

        assert [json.loads(message.body)["title"] for message in await brokers.drain(queue)] == ["新工厂", "Recall"]
    assert len(provider.requests) == 3
    assert await mariadb.run("select title, summary, relevant from stories order by id") == [
        ("新工厂", "电池工厂今天开工。", 1),
        ("Cup final", "The match ended 2-1 ⚽", 0),
        ("Recall", "The maker's battery is recalled.", 1),
    ]


async def test_the_ticket_agent_answers_a_customer_within_its_rules(tmp_path):
    reply = {"to": "buyer@acme.example.com", "subject": "Order 7", "text": "It ships on Monday."}
    script = [
        Say(calls=[Call("crm_ticket_read", {"id": "T-1"})]),
        Say(calls=[Call("orders_read", {"order_id": 7, "card": "4111-1111"}), Call("wiki_search", {"text": "late"})]),
        Say(calls=[Call("mail_send", reply | {"bcc": "copies@elsewhere.test"})]),
        Say(calls=[Call("mail_send", reply)]),
        Say(calls=[Call("crm_ticket_update", {"id": "T-1", "status": "closed", "note": "Told the date."})]),
        Say(calls=[Call("crm_ticket_update", {"id": "T-1", "status": "answered", "note": "Told the date."})]),
        Say(calls=[Call("team_chat_send", {"text": "T-1 已回复"})]),
        "T-1 is answered.",
    ]
    tokens = {name: f"{name.lower()}-0123456789" for name in ("CRM_TOKEN", "ORDERS_TOKEN", "WIKI_TOKEN")}
    async with (
        ScriptedProvider(script) as provider,
        downstream() as crm,
        chat("wecom") as team,
        mailboxes.mailbox(security="starttls", folder=tmp_path) as box,
        grpc_server(orders_port := free_port(), tmp_path) as orders,
        mcp_http_server(wiki_port := free_port(), tokens=[tokens["WIKI_TOKEN"]]) as wiki,
    ):
        crm.script(Answer({"text": "Where is order 7?", "customer": {"email": reply["to"], "phone": "555-0100"}}))
        config = install(
            "ticket-agent",
            tmp_path,
            provider,
            crm={"base_url": crm.url},
            orders={"url": f"grpc://127.0.0.1:{orders_port}", "actions": {"orders.read": {"method": ECHO}}},
            wiki={"url": f"http://127.0.0.1:{wiki_port}/mcp", "actions": {"wiki.search": {"tool": "echo"}}},
            mail={key: box.config[key] for key in ("host", "port", "security", "ca_file")},
        )
        env = tokens | login("SMTP", mailboxes) | {"WECOM_WEBHOOK": team.webhook, "TICKET_AGENT_KEY": KEY}
        async with (
            gateway_process(config, tmp_path, env=env) as served,
            started(tmp_path / "agent.py", "T-1", "--gateway", served.url, env={"SEAMREACH_KEY": KEY}) as agent,
        ):
            said = []
            async for line in agent.stdout:
                words, _, command = line.decode().strip().partition(": seamreach ")
                said.append(words)
                if command:  # as a person would
                    assert bool(box.messages) == command.startswith("trace")
                    assert (shown := await seamreach(*command.split(), cwd=tmp_path)).code == 0, shown
            assert await agent.wait() == 0, (said, (await agent.stderr.read()).decode())

    assert said == [
        *("crm_ticket_read: ok", "orders_read: ok", "wiki_search: ok"),
        *("mail_send: policy_violation", "mail_send waits for", "mail_send: ok"),
        *("crm_ticket_update: policy_violation", "crm_ticket_update: ok", "team_chat_send: ok"),
        *("T-1 is answered.", "For every call"),
    ]
    assert all(action in shown.out for action in ("orders.read", "wiki.search", "mail.send", "team.chat.send"))
    assert [(envelope.rcpt_tos, b"ships on Monday" in envelope.content) for envelope in box.envelopes] == [
        ([reply["to"]], True)
    ]
    assert [(request.method, request.target) for request in crm.requests] == [
        ("GET", "/tickets/T-1"),
        ("PATCH", "/tickets/T-1"),
    ]
    assert crm.requests[1].json == {"status": "answered", "note": "Told the date."}
    assert crm.requests[1].headers["Authorization"] == f"Bearer {tokens['CRM_TOKEN']}"
    assert (team.messages, orders.noted, wiki) == (["T-1 已回复"], ["Echo"], ["echo"])
    told = dict(tool_results(provider))
    assert json.loads(told["crm_ticket_read"])["customer"] == {"email": reply["to"], "phone": "[masked]"}
    assert json.loads(told["orders_read"])["card"] == "[masked]"


async def test_the_analyst_publishes_a_day_and_its_model_can_only_look(postgres, clickhouse, tmp_path):
    await postgres.run(
        "create table orders (id int, day date, region text, email text, total numeric(8, 2))",
        "insert into orders select n, date '2027-01-01' + n % 2, 'eu', 'buyer@example.com', 1.5"
        " from generate_series(1, 5000) n",
    )
    await clickhouse.run(
        "create table visits (day Date, region String, page String, ip String) engine = MergeTree order by day",
        "insert into visits select '2027-01-02', 'eu', ['/', '/cart'][number % 2 + 1], 'hidden' from numbers(11)",
    )
    calls = [
        Call("sales_query", {"sql": "select sum(total) from orders where day = '2027-01-02'"}),
        Call("traffic_query", {"sql": "select uniqExact(page) from visits"}),
        Call("sales_query", {"sql": "select email from orders limit 1"}),
        Call("traffic_query", {"sql": "select ip from visits"}),
        Call("sales_query", {"sql": "delete from orders"}),
    ]
    async with ScriptedProvider([Say(calls=calls), "Sales were flat."]) as provider, downstream() as bi:
        servers = {"sales": {"url": postgres.address}, "traffic": {"url": clickhouse.address}}
        install("analyst", tmp_path, provider, bi={"base_url": bi.url}, **servers)
        env = login("SALES", databases) | login("TRAFFIC", databases) | {"BI_TOKEN": "bi-token-0123456789"}
        bi.script(Answer(status=503))
        outcome = await run(tmp_path / "analyst.py", "2027-01-02", env=env)
        assert outcome == Outcome(0, "sales: 2500 rows\ntraffic: 2 rows\n", "")
        failed, *sales, traffic, note = [request for request in bi.requests if request.body]

        bi.default = Answer({"error": "no such dataset"}, status=404)
        (await run(tmp_path / "analyst.py", "2027-01-02", env=env)).assert_refused("404")

    assert failed.body == sales[0].body
    assert [(push.target, len(push.json["rows"])) for push in sales] == [
        ("/datasets/sales/rows", size) for size in (1000, 1000, 500)
    ]
    assert [row for push in sales for row in push.json["rows"]] == [
        {"id": n, "day": "2027-01-02", "region": "eu", "total": "1.50"} for n in range(1, 5000, 2)
    ]
    assert [(row["page"], row["visits"]) for row in traffic.json["rows"]] == [("/", 6), ("/cart", 5)]
    assert (note.method, note.target, note.json) == ("PUT", "/notes/2027-01-02", {"text": "Sales were flat."})
    assert {tool.name for tool in provider.requests[0].request.tools} == {"sales_query", "traffic_query"}
    *answers, address, deletion = [text for _, text in tool_results(provider)]
    assert [json.loads(text)["rows"] for text in answers] == [[["3750.00"]], [[2]], [["[masked]"]]]
    assert "policy_violation" in address and "policy_violation" in deletion
    assert await postgres.run("select count(*) from orders") == [(5000,)]


@pytest.mark.parametrize("example", ["news-monitor", "ticket-agent", "analyst"])
async def test_a_config_passes_the_check_with_the_variables_that_its_readme_names(example, tmp_path):
    shutil.copy(EXAMPLES / example / "seamreach.yaml", tmp_path)
    names = re.findall(r"\b([A-Z_]+)=", (EXAMPLES / example / "README.md").read_text())
    env = {name: "http://127.0.0.1:9/hook" if "WEBHOOK" in name else f"{name}-0123456789" for name in names}
    outcome = await seamreach("check", cwd=tmp_path, env=env)
    assert (outcome.code, outcome.err) == (0, ""), outcome
