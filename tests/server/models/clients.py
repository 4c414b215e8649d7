"""The official SDKs against a served gateway, each behind the same few calls."""

import json
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

import anthropic
import openai
from openai.lib.streaming.chat import ChatCompletionStreamState

from seamreach.runtime.gateway import Gateway
from seamreach.server.run import serving
from tests.support.tls import TRUSTS_NOBODY

KEY, OTHER_KEY = "support-key-0123456789abcdef0123456789", "billing-key-0123456789abcdef0123456789"
SDK_ERRORS = (openai.APIError, anthropic.APIError)
CITY = {"type": "object", "properties": {"city": {"type": "string"}}}


@asynccontextmanager
async def served(data, providers, *, agent=None, **sections):
    agents = {"support": {"key": KEY, "models": ["*"], **(agent or {})}, "billing": {"key": OTHER_KEY, "models": ["*"]}}
    config = {"providers": providers, "agents": agents, "recovery": {"attempts": 1}, **sections}
    async with Gateway(config, data=data) as gateway, serving(gateway) as url:
        gateway.url = url
        yield gateway


@dataclass
class Answer:
    text: str
    calls: list
    """Each as (id, name, arguments)."""
    finish: str
    usage: tuple | None
    """Input, output, cache reads and cache writes."""
    echo: list = field(repr=False)
    """What a careful client adds to its history."""
    bare_echo: list = field(repr=False)
    """What a client that knows nothing of reasoning adds."""


class _OpenAI:
    def __init__(self, url, key=KEY, **options):
        http = openai.DefaultAioHttpClient(verify=TRUSTS_NOBODY)
        self.sdk = openai.AsyncOpenAI(
            base_url=f"{url}/v1", api_key=key, http_client=http, **{"max_retries": 0} | options
        )

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        await self.sdk.close()


class Chat(_OpenAI):
    async def ask(self, model, history, *, stream=True, tools=(), **fields):
        fields |= {"model": model, "messages": history}
        if tools:
            fields["tools"] = [{"type": "function", "function": {"name": name, "parameters": CITY}} for name in tools]
        if stream:
            state = ChatCompletionStreamState()
            usage = {"include_usage": True}
            async for chunk in await self.sdk.chat.completions.create(stream=True, stream_options=usage, **fields):
                state.handle_chunk(chunk)
            completion = state.current_completion_snapshot
        else:
            completion = await self.sdk.chat.completions.create(**fields)
        message, usage = completion.choices[0].message, completion.usage
        calls = [
            (call.id, call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or ()
        ]
        if usage:
            cache = usage.prompt_tokens_details.model_dump() if usage.prompt_tokens_details else {}
            cached = (cache.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
            usage = (usage.prompt_tokens, usage.completion_tokens, *cached)
        echo = message.model_dump(exclude_none=True)
        bare = {name: value for name, value in echo.items() if name in ("role", "content", "tool_calls")}
        return Answer(message.content or "", calls, completion.choices[0].finish_reason, usage, [echo], [bare])

    def results(self, answer):
        return [{"role": "tool", "tool_call_id": call_id, "content": "Sunny"} for call_id, *_ in answer.calls]


class Responses(_OpenAI):
    async def ask(self, model, history, *, stream=True, tools=(), **fields):
        fields |= {"model": model, "input": history, "store": False}
        if tools:
            fields["tools"] = [{"type": "function", "name": name, "parameters": CITY} for name in tools]
        if stream:
            async with self.sdk.responses.stream(**fields) as events:
                seen = [event async for event in events]
            response = seen[-1].response
            items = [event.item for event in seen if event.type == "response.output_item.done"]
        else:
            response = await self.sdk.responses.create(**fields)
            items = response.output
        calls = [(i.call_id, i.name, json.loads(i.arguments)) for i in response.output if i.type == "function_call"]
        finish = "tool_calls" if calls else "stop"
        if response.status != "completed":
            finish = response.incomplete_details.reason.replace("max_output_tokens", "length")
        if usage := response.usage:
            cache = usage.input_tokens_details.model_dump() if usage.input_tokens_details else {}
            cached = (cache.get(name) or 0 for name in ("cached_tokens", "cache_write_tokens"))
            usage = (usage.input_tokens, usage.output_tokens, *cached)
        echo = [item.model_dump(exclude_none=True, warnings=False) for item in items]
        bare = [item for item in echo if item["type"] in ("message", "function_call")]
        return Answer(response.output_text, calls, finish, usage, echo, bare)

    def results(self, answer):
        return [{"type": "function_call_output", "call_id": call_id, "output": "Sunny"} for call_id, *_ in answer.calls]


class Messages(_OpenAI):
    FINISHES = (
        ("end_turn", "stop"),
        ("tool_use", "tool_calls"),
        ("max_tokens", "length"),
        ("stop_sequence", "stop"),
        ("model_context_window_exceeded", "length"),
        ("refusal", "content_filter"),
    )

    def __init__(self, url, key=KEY, **options):
        http = anthropic.DefaultAioHttpClient(verify=TRUSTS_NOBODY)
        self.sdk = anthropic.AsyncAnthropic(base_url=url, api_key=key, http_client=http, **{"max_retries": 0} | options)

    async def message(self, model, history, *, stream=True, tools=(), **fields):
        fields = {"model": model, "messages": history, "max_tokens": 4000} | fields
        if tools:
            fields["tools"] = [{"name": name, "input_schema": CITY} for name in tools]
        if stream:
            async with self.sdk.messages.stream(**fields) as events:
                return await events.get_final_message()
        return await self.sdk.messages.create(**fields)

    async def ask(self, model, history, **fields):
        message = await self.message(model, history, **fields)
        text = "".join(block.text for block in message.content if block.type == "text")
        calls = [(block.id, block.name, block.input) for block in message.content if block.type == "tool_use"]
        cached = (message.usage.cache_read_input_tokens or 0, message.usage.cache_creation_input_tokens or 0)
        usage = (message.usage.input_tokens + sum(cached), message.usage.output_tokens, *cached)
        blocks = [block.model_dump(exclude_none=True, warnings=False) for block in message.content]
        bare = [block for block in blocks if block["type"] in ("text", "tool_use")]
        finish = dict(self.FINISHES).get(message.stop_reason, message.stop_reason)
        echoes = ([{"role": "assistant", "content": content}] for content in (blocks, bare))
        return Answer(text, calls, finish, usage, *echoes)

    def results(self, answer):
        blocks = [{"type": "tool_result", "tool_use_id": call_id, "content": "Sunny"} for call_id, *_ in answer.calls]
        return [{"role": "user", "content": blocks}] if blocks else []


CLIENTS = [Chat, Responses, Messages]
HI = [{"role": "user", "content": "How is Paris?"}]
