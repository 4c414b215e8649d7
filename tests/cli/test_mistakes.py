"""Each common mistake gives one message with the fix, a non-zero exit and no traceback."""

import socket

import pytest

from tests.support.cli import seamreach


async def test_a_missing_key(tmp_path):
    # The address is a closed port, so that nothing could leave this machine even if the key were not missed.
    (tmp_path / "seamreach.yaml").write_text('providers: {deepseek: {base_url: "http://127.0.0.1:1"}}')
    asked = await seamreach("ask", "Hi", "--model", "deepseek/deepseek-flash", cwd=tmp_path)
    asked.assert_refused("export DEEPSEEK_API_KEY=")
    (await seamreach("check", cwd=tmp_path)).assert_refused("export DEEPSEEK_API_KEY=")


async def test_an_unreachable_host(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        (tmp_path / "seamreach.yaml").write_text(
            f'providers: {{local: {{vendor: ollama, base_url: "http://{address}/v1"}}}}\nrecovery: {{attempts: 1}}'
        )
        outcome = await seamreach("ask", "Hi", "--model", "local/qwen3", cwd=tmp_path)
    outcome.assert_refused(address, "base_url")


async def test_a_mistyped_config_key(tmp_path):
    (tmp_path / "seamreach.yaml").write_text("agents:\n  clerk:\n    alow: [crm.*]\n")
    (await seamreach("check", cwd=tmp_path)).assert_refused("seamreach.yaml:3", 'Did you mean "allow"?')


async def test_an_unknown_action(tmp_path):
    await seamreach("init", cwd=tmp_path)
    (await seamreach("call", "notes.lst", cwd=tmp_path)).assert_refused("action_not_found", "notes.list")


async def test_no_config(tmp_path):
    (await seamreach("check", cwd=tmp_path)).assert_refused("seamreach init")


async def test_no_prompt(tmp_path):
    (await seamreach("ask", cwd=tmp_path)).assert_refused("there is no prompt")


async def test_no_model(tmp_path):
    (await seamreach("ask", "Hi", cwd=tmp_path)).assert_refused("no model was named", "router.default")


async def test_an_empty_url_does_not_mean_the_local_store(tmp_path):
    (await seamreach("keys", "list", "--url", "", cwd=tmp_path)).assert_refused("whole address")


@pytest.mark.parametrize(
    "command",
    ["logs", "usage", "actions", "trace r", "pending", "pending approve a", "keys list", "keys revoke k", "drain crm",
     "keys create k --agent a", "suspend a"],
)  # fmt: skip
async def test_a_key_without_a_url_does_not_mean_the_local_store(tmp_path, command):
    (await seamreach(*command.split(), "--key", "dummy", cwd=tmp_path)).assert_refused("Add --url")
