import json
import sys

import pytest
from ruamel.yaml import YAML

from seamreach.importers.mcp import ImportedServer
from tests.support.cli import seamreach
from tests.support.mcp_server import SCRIPT, mcp_http_server
from tests.support.ports import free_port

SECRET = "hunter2x"


async def test_a_vs_code_file_becomes_a_config_that_checks_with_effects_to_review(tmp_path):
    port = free_port()
    text = f"""\ufeff{{
      // our servers
      "servers": {{
        "orders": {{"command": {json.dumps(sys.executable)}, "args": ["-P", "{SCRIPT}"],
                   "env": {{"API_KEY": "{SECRET}"}},}},
        "remote": {{"url": "http://127.0.0.1:{port}/mcp", "headers": {{"Authorization": "Bearer {SECRET}"}}}},
        "down": {{"url": "http://127.0.0.1:{free_port()}/mcp"}}, /* not yet */
        "off": {{"command": "true", "disabled": true}},
        "odd": {{"command": ["true"]}},
      }},
    }}"""
    (tmp_path / "mcp.json").write_text(text)
    async with mcp_http_server(port, tokens={SECRET}):
        outcome = await seamreach("import", "mcp", "mcp.json", "-o", "seamreach.yaml", cwd=tmp_path)
    assert outcome.code == 0, outcome.err
    written = (tmp_path / "seamreach.yaml").read_text()
    assert SECRET not in written + outcome.err
    connectors = YAML(typ="safe").load(written)["connectors"]
    for name in ("orders", "remote"):
        actions = connectors[name]["actions"]
        assert [actions[f"{name}.{tool}"]["effect"] for tool in ("echo", "set", "hang")] == [
            "read",
            "idempotent",
            "write",
        ]
        assert actions[f"{name}.big_one"]["tool"] == "big/one"
    for phrase in ("skipped: off", "skipped: odd", "down: its tools could not be listed", "set ORDERS_API_KEY"):
        assert phrase in outcome.err
    checked = await seamreach("check", cwd=tmp_path, env={"ORDERS_API_KEY": SECRET, "REMOTE_TOKEN": SECRET})
    assert checked.code == 0, checked.err


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "x", "env": {"NOTION": SECRET}},
        {"command": "x", "env": {"DB": f"postgres://app:{SECRET}@db/orders"}},
        {"command": "x", "env": {"DB": f"${{DB:-{SECRET}}}"}},
        {"command": "x", "args": ["--api-key", SECRET]},
        {"command": "x", "args": [f"--token={SECRET}"]},
        {"command": "x", "args": ["-e", f"DB={SECRET}"]},
        {"command": "x", "args": ["--header", f"Authorization: Basic {SECRET}"]},
        {"command": "x", "args": ["--config", json.dumps({"apiKey": SECRET})]},
        {"command": "x", "args": [f"mysql://app:{SECRET}@db"]},
        {"command": "x", "args": [f"ghp_{SECRET}A1b2C3d4E5"]},
        {"command": "sh", "args": ["-c", f"serve --password {SECRET}"]},
        {"command": f"x --token {SECRET}"},
        {"url": f"https://example.com/mcp?k={SECRET}"},
        {"url": f"https://example.com/s/{SECRET}Zm9vYmFy12/mcp"},
        {"url": "https://example.com/mcp", "headers": {"X-Team": SECRET}},
    ],
)
def test_a_secret_is_not_copied_from_wherever_it_is(entry, tmp_path):
    server = ImportedServer("orders", entry, tmp_path)
    assert SECRET not in f"{server.section}{server.notes}"
    assert SECRET in str(server.values)


def test_ordinary_values_are_copied_and_placeholders_become_references(tmp_path):
    args = ["-y", "@modelcontextprotocol/server-filesystem@2025.8.21", "--port", "8080"]
    env = {"LOG_LEVEL": "debug", "PORT": 80, "A": "${env:MY_A}", "B": "${input:api-key}"}
    section = ImportedServer(
        "files", {"command": "npx", "args": [*args, "${workspaceFolder}"], "env": env}, tmp_path
    ).section
    assert section["args"] == [*args, str(tmp_path)]
    assert section["env"] == {"LOG_LEVEL": "debug", "PORT": "80", "A": "env://MY_A", "B": "env://API_KEY"}


async def test_a_file_that_is_not_json_is_refused_with_its_line(tmp_path):
    (tmp_path / "mcp.json").write_text('{\n"mcpServers": {oops}}')
    (await seamreach("import", "mcp", "mcp.json", cwd=tmp_path)).assert_refused("not valid JSON", "line 2")
