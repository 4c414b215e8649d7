"""Agent frameworks and the vendors' SDKs, run as docs/clients.md shows them, on a provider of another protocol."""

import re
import sys

import pytest

from seamreach.testing import Call, Say
from tests.support.client_examples import COMPANY, stage
from tests.support.gateway import KEY, running_gateway
from tests.support.isolation import ROOT, bare_environment, loopback_only, run_program
from tests.support.ports import free_port
from tests.support.servers import answers, program, running
from tests.support.storing import storing_provider

pytestmark = pytest.mark.services

NO_TRACING = {
    "LANGSMITH_TRACING": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "OTEL_SDK_DISABLED": "true",
    "FASTMCP_CHECK_FOR_UPDATES": "off",
}


@pytest.mark.parametrize("protocol", ["anthropic", "gemini"])
@pytest.mark.parametrize(
    ("heading", "python"),
    [
        ("pydantic-ai", "python-pydantic-ai"),
        ("LangChain", "python-langchain"),
        ("The OpenAI Agents SDK", "python-openai-agents"),
    ],
)
@loopback_only
async def test_a_framework_runs_an_agent_with_model_and_tools_behind_the_gateway(tmp_path, heading, python, protocol):
    script = [
        Say(thinking="The CRM will know.", calls=[Call("crm_contact_read", {"id": "C-1"})]),
        Say("I found the contact.", thinking="That settles it."),
    ]
    async with stage(protocol, script, tmp_path) as on:
        printed = await on.run(program(python), "-c", on.example(heading, "python"), **NO_TRACING)

    first, second = on.provider.requests
    assert printed == "I found the contact.\n"
    assert [tool.name for tool in first.request.tools] == ["crm_contact_read", "crm_ticket_create"]
    assert [request.target for request in on.crm.requests] == ["/contacts/C-1"]
    assert COMPANY in second.request.messages[-1].content[0].text


@loopback_only
async def test_langchain_retrieves_with_a_real_servers_embeddings(tmp_path, gguf):
    port = free_port()
    with running(
        "llama-server",
        *("--host", "127.0.0.1", "--port", port, "--offline", "--no-ui", "--threads", 1),
        *("--model", gguf, "--embeddings", "--pooling", "mean"),
        folder=tmp_path,
        ready=answers(port, "/health"),
    ):
        embedder = {"vendor": "llamacpp", "base_url": f"http://127.0.0.1:{port}/v1", "dialect": {"max_batch_inputs": 2}}
        async with stage("anthropic", [Say("Biscuit.")], tmp_path, embedder=embedder) as on:
            example = on.example("With LangChain", "python", "embeddings-and-media.md")
            printed = await on.run(program("python-langchain"), "-c", example, **NO_TRACING)

    assert printed == "The office dog is called Biscuit.\nBiscuit.\n"
    assert "Biscuit" in on.provider.requests[0].request.messages[0].text


@pytest.mark.parametrize("heading", ["The openai SDK", "The anthropic SDK", "The google-genai SDK"])
@loopback_only
async def test_a_vendors_sdk_gets_an_answer(tmp_path, heading):
    async with stage("gemini", [Say("Good morning.", thinking="A greeting.")], tmp_path) as on:
        assert await on.run(sys.executable, "-c", on.example(heading, "python")) == "Good morning.\n"


@loopback_only
async def test_the_openai_agents_sdk_continues_by_previous_response_id(tmp_path):
    example = re.search("```python\n(from agents .*?)```", (ROOT / "docs/stored-state.md").read_text(), re.DOTALL)[1]
    async with storing_provider() as provider:
        config = {
            "providers": {"openai": provider.config("openai")},
            "models": {"smart": "openai/gpt-m"},
            "agents": {"support": {"key": KEY, "models": ["smart"]}},
        }
        async with running_gateway(config, tmp_path) as served:
            env = bare_environment(tmp_path, OPENAI_BASE_URL=f"{served.url}/v1", OPENAI_API_KEY=KEY, **NO_TRACING)
            done = await run_program(program("python-openai-agents"), "-c", example, cwd=tmp_path, env=env)

    assert done.returncode == 0, done.stderr
    assert done.stdout.count("My order is 4711.") == 2  # The stand-in repeats all that it has been told and has said.
    assert "shipped" in done.stdout
    sent = [("previous_response_id" in body, len(body["input"])) for *_, body in provider.requests]
    assert sent == [(False, 1), (True, 1), (True, 1)]
