"""What a provider is sent for a request of the library, or of a client of another protocol."""

import json

import pytest

from seamreach import ChatRequest, Image, Message, Seam, SeamreachError, Text, Tool, from_json, to_json
from seamreach.llm.request import Original, estimate_tokens
from seamreach.llm.wire.openai_chat.incoming import read_request
from seamreach.testing import Say
from seamreach.testing.protocols import PROTOCOLS
from tests.server.models.clients import KEY

MESSAGES = [{"role": "user", "content": "hi"}]
CHAT, RESPONSES, CLAUDE = "vllm/m", "openai/gpt-4.1", "anthropic/claude-sonnet-4-5"
GEMINI, BEDROCK = "google/gemini-3-flash", "bedrock/us.anthropic.claude-sonnet-4-5-20250929-v1:0"
EVERY_PROTOCOL = [CHAT, RESPONSES, CLAUDE, GEMINI, BEDROCK]
SCHEMA = {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": False}
TOOLS = [Tool("read", parameters=SCHEMA), Tool("erase", parameters=SCHEMA)]
PICTURE = Image(media_type="image/png", data="QUJD")
HOUR = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}


async def explain(model, request="hi", dialect=None, **fields):
    provider = {"base_url": "http://127.0.0.1:9", "api_key": "dummy", "dialect": dialect or {}}
    async with Seam({"providers": {model.partition("/")[0]: provider}}) as seam:
        [sent] = await seam.explain(request, model=model, **fields)
    return sent


def read(protocol, **body):
    return PROTOCOLS[protocol].read(json.dumps(body).encode()).request


def at(body, path):
    for key in path.split("."):
        body = body[int(key) if isinstance(body, list) else key]
    return body


def extra_of(fields):
    return read_request(json.dumps({"messages": MESSAGES} | fields).encode()).request.extra


def test_unknown_fields_are_kept_exactly_whatever_earlier_requests_sent():
    sent = [{"min_p": 1, "top_a": 0}, {"min_p": {"a": [1]}}, {'odd "name"': 0, "other_0": False}, {"top_a": ""}]
    sent += [{f"field_{number}": number, "min_p": 2} for number in range(80)]
    for fields in sent * 2:
        assert extra_of(fields) == {"openai-chat": fields}
        assert extra_of({}) is None


def test_a_wrong_field_is_named_even_after_an_unknown_one():
    with pytest.raises(SeamreachError, match=r"^temperature: Expected"):
        extra_of({"never_seen_before": 1, "temperature": "hot"})


STRICT = {"tools": [Tool("read", parameters=SCHEMA, strict=True)]}
ALLOWED = {"tools": TOOLS, "allowed_tools": ["read"], "tool_choice": "required"}
SERIAL = {"tools": TOOLS, "parallel_tool_calls": False}
NAMED = {"output": SCHEMA, "output_name": "place", "output_description": "In Tokyo"}
GLANCE = {"request": Message.user(Image(media_type="image/png", data="QUJD", detail="low"))}
MARKED = {"request": Message.user(Text("A manual.", cache="1h"), "How?")}


@pytest.mark.parametrize(
    ("model", "fields", "path", "value"),
    [
        (CHAT, {"top_k": 5}, "top_k", 5),
        ("mistral/m", {"seed": 0}, "random_seed", 0),
        (GEMINI, {"presence_penalty": 0.5}, "generationConfig.presencePenalty", 0.5),
        (BEDROCK, {"top_p": 0.5}, "inferenceConfig.topP", 0.5),
        (BEDROCK, {"top_k": 5}, "additionalModelRequestFields.top_k", 5),
        (
            "openai/gpt-5.2",
            {"verbosity": "low", "json_mode": True},
            "text",
            {"format": {"type": "json_object"}, "verbosity": "low"},
        ),
        (RESPONSES, {"json_mode": True, "system": "In JSON."}, "input.0", {"role": "system", "content": "In JSON."}),
        (GEMINI, {"json_mode": True}, "generationConfig.responseMimeType", "application/json"),
        (CLAUDE, {"service_tier": "default"}, "service_tier", "standard_only"),
        (GEMINI, {"service_tier": "default"}, "serviceTier", "standard"),
        (BEDROCK, {"service_tier": "flex"}, "serviceTier", {"type": "flex"}),
        (CLAUDE, SERIAL, "tool_choice", {"type": "auto", "disable_parallel_tool_use": True}),
        (RESPONSES, SERIAL, "parallel_tool_calls", False),
        (
            RESPONSES,
            ALLOWED,
            "tool_choice",
            {"type": "allowed_tools", "mode": "required", "tools": [{"type": "function", "name": "read"}]},
        ),
        (CHAT, STRICT, "tools.0.function.strict", True),
        (RESPONSES, STRICT, "tools.0.strict", True),
        (CLAUDE, STRICT, "tools.0.strict", True),
        (GEMINI, STRICT, "toolConfig.functionCallingConfig.mode", "VALIDATED"),
        (BEDROCK, STRICT, "toolConfig.tools.0.toolSpec.strict", True),
        (RESPONSES, NAMED, "text.format.name", "place"),
        (RESPONSES, NAMED | {"output_strict": False}, "text.format.strict", False),
        (BEDROCK, NAMED, "outputConfig.textFormat.structure.jsonSchema.description", "In Tokyo"),
        (CHAT, GLANCE, "messages.0.content.0.image_url.detail", "low"),
        (GEMINI, GLANCE, "contents.0.parts.0.mediaResolution.level", "MEDIA_RESOLUTION_LOW"),
        (CLAUDE, MARKED, "messages.0.content.0", {"type": "text", "text": "A manual.", **HOUR}),
        (BEDROCK, MARKED, "messages.0.content.1", {"cachePoint": {"type": "default", "ttl": "1h"}}),
        ("openrouter/anthropic/claude-sonnet-4.5", MARKED, "messages.0.content.0.cache_control.ttl", "1h"),
        (RESPONSES, {"cache": "24h"}, "prompt_cache_retention", "24h"),
        ("openai/gpt-6-luna", {"cache": "12h"}, "prompt_cache_options", {"ttl": "12h"}),
        ("openai/gpt-5-pro", {"reasoning": "high"}, "reasoning.effort", "high"),
    ],
)
async def test_a_field_is_carried_in_the_providers_own_words(model, fields, path, value):
    sent = await explain(model, **fields)
    assert (at(sent.body, path), sent.notices) == (value, [])


@pytest.mark.parametrize(
    ("model", "fields", "named"),
    [
        (CLAUDE, {"seed": 7}, "seed"),
        (CLAUDE, {"service_tier": "flex"}, "service_tier"),
        (CLAUDE, {"temperature": 1, "top_p": 0.5}, "top_p"),
        ("openai/o3", {"top_p": 0.5}, "top_p"),
        (GEMINI, SERIAL, "parallel_tool_calls"),
        (GEMINI, MARKED, "cache_control"),
        (CLAUDE, GLANCE, "detail"),
    ],
)
async def test_what_only_tunes_is_dropped_with_a_notice(model, fields, named):
    sent = await explain(model, **fields)
    assert named in " ".join(sent.notices)
    assert named not in json.dumps(sent.body)


@pytest.mark.parametrize(
    ("model", "asked", "sent"),
    [
        ("gpt-6-astra", "none", "low"),
        ("gpt-5-pro", "low", "high"),
        ("gpt-5.2-pro", "low", "medium"),
        ("gpt-5.2-codex", "none", "low"),
    ],
)
async def test_an_effort_becomes_one_that_the_model_has(model, asked, sent):
    assert (await explain(f"openai/{model}", reasoning=asked)).body["reasoning"]["effort"] == sent


async def test_an_effort_alone_turns_no_thinking_on_and_a_budget_stays_exact():
    request = read("anthropic", messages=MESSAGES, output_config={"effort": "low"})
    sent = await explain("bedrock/anthropic.claude-opus-4-8", request)
    assert sent.body["additionalModelRequestFields"] == {"output_config": {"effort": "low"}}
    request = read("anthropic", messages=MESSAGES, max_tokens=3500, thinking={"type": "enabled", "budget_tokens": 3000})
    assert at((await explain(BEDROCK, request)).body, "additionalModelRequestFields.thinking.budget_tokens") == 3000


async def test_only_the_allowed_tools_are_offered_where_a_choice_cannot_say_so():
    sent = await explain(CLAUDE, **ALLOWED)
    assert ([tool["name"] for tool in sent.body["tools"]], sent.body["tool_choice"]) == (["read"], {"type": "any"})
    assert "'raed' names no tool" in (await explain(CLAUDE, tools=TOOLS, allowed_tools=["raed"])).refusal


@pytest.mark.parametrize("model", [CLAUDE, BEDROCK])
async def test_our_markers_go_only_where_the_cache_will_be_read(model):
    async def is_marked(*request, **fields):
        return "cache" in json.dumps((await explain(model, *request, system="Be brief.", **fields)).body)

    assert not await is_marked()
    assert not await is_marked(tools=TOOLS, tool_choice="read")
    assert await is_marked(tools=TOOLS)
    assert await is_marked(session="s")
    assert await is_marked([Message.user("Hi"), Message.assistant("Hello"), Message.user("And?")])


async def test_a_marker_stays_between_the_blocks_of_a_system_prompt():
    system = [{"type": "text", "text": "A manual.", **HOUR}, {"type": "text", "text": "It is Monday."}]
    sent = await explain(BEDROCK, read("anthropic", system=system, messages=MESSAGES))
    point = {"cachePoint": {"type": "default", "ttl": "1h"}}
    assert sent.body["system"] == [{"text": "A manual."}, point, {"text": "It is Monday."}]


async def test_a_marker_that_moves_does_not_make_thinking_stale(provider):
    provider.play([Say("One.", thinking="Hm."), "Two."])
    async with Seam({"providers": {"p": provider.config("anthropic")}}) as seam:
        first = await seam.complete(Message.user(Text("Hi", cache="5m")), model="p/claude-opus-5-6")
        history = [Message.user("Hi"), first.message, Message.user(Text("And?", cache="5m"))]
        assert (await seam.complete(history, model="p/claude-opus-5-6")).finish.notices == []
    assert at(provider.requests[1].body, "messages.1.content.0.type") == "thinking"


async def test_only_an_earlier_attachment_becomes_a_placeholder():
    asked = [Message.user(PICTURE), Message.user("What is it?")]
    assert "takes no images" in (await explain(CHAT, asked, {"images": False})).refusal
    sent = await explain(CHAT, [*asked, Message.assistant("A cat."), Message.user("Thanks")], {"images": False})
    assert "was left out" in at(sent.body, "messages.0.content")
    assert "placeholder" in sent.notices[0]


async def test_max_tokens_is_lowered_to_what_the_window_leaves():
    async def limit(prompt_tokens, asked):
        return (await explain(CHAT, "word" * prompt_tokens, {"context_window": 8000}, max_tokens=asked)).body[
            "max_tokens"
        ]

    assert 4000 < await limit(2000, 32_000) < 6000
    assert await limit(2000, 5000) == 5000
    assert await limit(9000, 5000) == 5000  # the prompt is what is too long


@pytest.mark.parametrize("model", EVERY_PROTOCOL)
@pytest.mark.parametrize(
    ("protocol", "turns"),
    [
        ("openai-chat", [{"role": "assistant", "refusal": "QUJD"}]),
        (
            "openai-chat",
            [
                {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}},
                {"role": "function", "name": "f", "content": "QUJD"},
            ],
        ),
        (
            "openai-chat",
            [
                {
                    "role": "assistant",
                    "tool_calls": [{"id": "c", "type": "custom", "custom": {"name": "sql", "input": "QUJD"}}],
                }
            ],
        ),
        (
            "openai-responses",
            [{"type": "image_generation_call", "id": "ig_1", "status": "completed", "result": "QUJD"}],
        ),
        (
            "anthropic",
            [{"role": "user", "content": [{"type": "search_result", "content": [{"type": "text", "text": "QUJD"}]}]}],
        ),
        ("anthropic", [{"role": "assistant", "content": [{"type": "compaction", "content": "QUJD"}]}]),
    ],
    ids=["refusal", "legacy", "custom", "image", "search", "compaction"],
)
async def test_what_a_model_would_read_in_the_history_reaches_every_protocol(protocol, turns, model):
    history = {"input" if protocol == "openai-responses" else "messages": [*MESSAGES, *turns, *MESSAGES]}
    assert "QUJD" in json.dumps((await explain(model, read(protocol, **history))).body)


SEARCH = {"tools": [{"type": "web_search_20250305", "name": "web_search"}], "tool_choice": {"type": "any"}}


@pytest.mark.parametrize(
    ("protocol", "fields", "named"),
    [
        ("openai-chat", {"n": 2}, "n: "),
        ("openai-chat", {"logprobs": True}, "logprobs: "),
        ("openai-chat", {"modalities": ["text", "audio"]}, "modalities: "),
        ("openai-chat", {"web_search_options": {}}, "web_search_options: "),
        ("openai-chat", {"response_format": {"type": "regex"}}, "response_format: "),
        ("openai-chat", {"messages": [{"role": "critic", "content": "No."}]}, "critic"),
        ("openai-responses", {"tools": [{"type": "web_search"}], "tool_choice": "required"}, "tool_choice"),
        ("openai-responses", {"input": [{"type": "hologram"}]}, "hologram"),
        ("anthropic", SEARCH, "tool_choice"),
        ("anthropic", {"mcp_servers": [{"name": "crm"}]}, "mcp_servers: "),
    ],
)
async def test_what_changes_the_meaning_is_read_and_makes_the_target_unfit(protocol, fields, named):
    request = read(protocol, **{"input" if protocol == "openai-responses" else "messages": MESSAGES} | fields)
    assert named in (await explain(GEMINI, request)).refusal


@pytest.mark.parametrize("protocol", ["openai-chat", "openai-responses", "anthropic"])
async def test_an_invented_field_is_noticed_and_counted_wherever_it_is(protocol):
    words, is_responses = "word" * 1000, protocol == "openai-responses"
    part = {"type": "input_text" if is_responses else "text", "text": "hi", "on_part": words}
    tool = {"name": "f", "on_tool": words}
    tool = {"openai-chat": {"function": tool}, "anthropic": tool}.get(protocol, tool | {"type": "function"})
    history = {"input" if is_responses else "messages": [{"role": "user", "content": [part], "on_message": words}]}
    request = read(protocol, **history, tools=[tool], on_body=words)
    request.original = Original(protocol, b"", {}, request, {"anthropic-beta": "new"})
    notices = " ".join((await explain(GEMINI, request)).notices)
    assert [
        name for name in ("on_part", "on_tool", "on_message", "on_body", "anthropic-beta") if name not in notices
    ] == []
    assert estimate_tokens(request) > 4000


def test_what_the_client_sent_is_never_written_or_shown():
    request = ChatRequest("hi")
    request.original = Original("anthropic", b"private", {}, request, {"anthropic-beta": "private"})
    assert request.replace(model="m").original is request.original
    assert "private" not in to_json(request) + repr(request) + repr(request.original)
    assert from_json('{"messages": [], "original": {"protocol": "anthropic"}}', ChatRequest).original is None


async def test_the_typed_fields_pass_through_a_gateway(gateway, provider):
    provider.play(["Done."])
    async with Seam(url=gateway.url, key=KEY) as seam:
        await seam.complete(GLANCE["request"], model="via-openai-chat/m", seed=7, **STRICT)
    body = provider.requests[0].body
    assert [
        at(body, path) for path in ("seed", "tools.0.function.strict", "messages.0.content.0.image_url.detail")
    ] == [7, True, "low"]


async def test_an_alias_has_defaults_for_them(provider):
    models = {"steady": {"targets": ["p/m"], "defaults": {"seed": 7, "top_p": 0.5}}}
    async with Seam({"providers": {"p": provider.config()}, "models": models}) as seam:
        [sent] = await seam.explain("hi", model="steady", seed=0)
    assert (sent.body["seed"], sent.body["top_p"]) == (0, 0.5)
