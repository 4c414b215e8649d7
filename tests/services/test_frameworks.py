"""Agent frameworks and the vendors' SDKs, run as docs/clients.md shows them, on a provider of another protocol."""

import sys

import pytest

from seamreach.testing import Call, Say
from tests.support.client_examples import COMPANY, stage
from tests.support.isolation import loopback_only
from tests.support.servers import program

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


@pytest.mark.parametrize("heading", ["The openai SDK", "The anthropic SDK", "The google-genai SDK"])
@loopback_only
async def test_a_vendors_sdk_gets_an_answer(tmp_path, heading):
    async with stage("gemini", [Say("Good morning.", thinking="A greeting.")], tmp_path) as on:
        assert await on.run(sys.executable, "-c", on.example(heading, "python")) == "Good morning.\n"
