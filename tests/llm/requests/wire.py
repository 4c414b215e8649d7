"""A loopback provider for every protocol, and the ordering rules that real providers hold requests to."""

import json
import re
import struct
from itertools import count, pairwise
from zlib import crc32

from seamreach import Seam, Tool
from tests.support.downstream import Answer
from tests.support.vendor_types import validate

MODELS = {
    "openai-chat": "deepseek-flash",
    "openai-responses": "gpt-6-luna",
    "anthropic": "claude-sonnet-5-6",
    "gemini": "gemini-4-carbon",
    "bedrock": "us.anthropic.claude-sonnet-5-6-v1:0",
}
WEATHER = Tool("weather", "Look it up.", {"type": "object", "properties": {"city": {"type": "string"}}})
ARGUMENTS = '{"city":"北京"}'


class Wire:
    """Each protocol is a provider of its own name. An answer reasons, and then calls a tool or speaks."""

    def __init__(self, server):
        self.server = server
        self._turns = count()
        self._seams = []
        self.seam = self.open({name: {"protocol": name} for name in MODELS})

    def open(self, providers, **config):
        local = {"base_url": self.server.url, "api_key": "test-key"}
        providers = {name: local | settings for name, settings in providers.items()}
        self._seams.append(Seam({"providers": providers, "recovery": {"backoff_ms": 0}, **config}))
        return self._seams[-1]

    async def ask(self, protocol, messages="Hello.", *, model=None, says=None, seam=None, **fields):
        """The reply, and the body that was received."""
        self.server.script(answer(protocol, next(self._turns), says))
        reply = await (seam or self.seam).complete(messages, model=model or f"{protocol}/{MODELS[protocol]}", **fields)
        return reply, self.server.requests[-1].json

    async def aclose(self):
        for seam in self._seams:
            await seam.aclose()


def signature(turn):
    return f"SIGNED+/{turn:04}AA=="


def answer(protocol, turn=0, says=None):
    return Answer(_ANSWERS[protocol](turn, says))


def _sse(*events):
    return "".join(f"event: {e.get('type', 'message')}\ndata: {json.dumps(e)}\n\n" for e in events).encode()


def _chat(turn, says):
    call = {"index": 0, "id": f"call_{turn}", "function": {"name": "weather", "arguments": ARGUMENTS}}
    details = [{"type": "reasoning.encrypted", "data": signature(turn), "index": 0}]
    deltas = [{"reasoning_content": "Private thought.", "reasoning_details": details}]
    deltas.append({"content": says} if says else {"tool_calls": [call]})
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return _sse(*events, {"choices": [{"delta": {}, "finish_reason": "stop"}]}) + b"data: [DONE]\n\n"


def _responses(turn, says):
    summary = [{"type": "summary_text", "text": "Private thought."}]
    thought = {"type": "reasoning", "id": f"rs_{turn}", "summary": summary, "encrypted_content": signature(turn)}
    call = {"type": "function_call", "id": f"fc_{turn}", "call_id": f"call_{turn}{'x' * 50}", "name": "weather"}
    text = {"type": "message", "id": f"msg_{turn}", "content": [{"type": "output_text", "text": says}]}
    items = [thought, text | {"phase": "final_answer"} if says else call | {"arguments": ARGUMENTS}]
    events = [
        {"type": f"response.output_item.{step}", "output_index": index, "item": item}
        for index, item in enumerate(items)
        for step in ("added", "done")
    ]
    return _sse(*events, {"type": "response.completed", "response": {"status": "completed", "output": items}})


def _anthropic(turn, says):
    def block(index, start, *deltas):
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
        yield {"type": "content_block_stop", "index": index}

    thought = {"type": "thinking_delta", "thinking": "Private thought."}
    signed = {"type": "signature_delta", "signature": signature(turn)}
    call = {"type": "tool_use", "id": f"toolu_{turn}", "name": "weather", "input": {}}
    calling = block(1, call, {"type": "input_json_delta", "partial_json": ARGUMENTS})
    return _sse(
        {"type": "message_start", "message": {}},
        *block(0, {"type": "thinking", "thinking": ""}, thought, signed),
        *(block(1, {"type": "text", "text": ""}, {"type": "text_delta", "text": says}) if says else calling),
        {"type": "message_delta", "delta": {"stop_reason": "end_turn" if says else "tool_use"}},
        {"type": "message_stop"},
    )


def _gemini(turn, says):
    part = {"text": says} if says else {"functionCall": {"name": "weather", "args": json.loads(ARGUMENTS)}}
    parts = [{"text": "Private thought.", "thought": True}, part | {"thoughtSignature": signature(turn)}]
    return _sse({"candidates": [{"content": {"parts": parts}, "finishReason": "STOP"}]})


def _bedrock(turn, says):
    def delta(index, **fields):
        return _frame("contentBlockDelta", contentBlockIndex=index, delta=fields)

    start = {"toolUse": {"toolUseId": f"tool.use:{turn}", "name": "weather"}}
    calling = _frame("contentBlockStart", contentBlockIndex=1, start=start) + delta(1, toolUse={"input": ARGUMENTS})
    return (
        delta(0, reasoningContent={"text": "Private thought."})
        + delta(0, reasoningContent={"signature": signature(turn)})
        + (delta(1, text=says) if says else calling)
        + _frame("messageStop", stopReason="end_turn" if says else "tool_use")
        + _frame("metadata", usage={"inputTokens": 1, "outputTokens": 1})
    )


def _frame(event, **payload):
    pairs = [(b":message-type", b"event"), (b":event-type", event.encode())]
    headers = b"".join(bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value for name, value in pairs)
    rest = headers + json.dumps(payload).encode()
    lengths = struct.pack(">II", len(rest) + 16, len(headers))
    whole = lengths + struct.pack(">I", crc32(lengths)) + rest
    return whole + struct.pack(">I", crc32(whole))


_ANSWERS = dict(zip(MODELS, (_chat, _responses, _anthropic, _gemini, _bedrock), strict=True))


def turns(body):
    return body.get("messages") or body.get("input") or body["contents"]


def steps(body):
    """The conversation as one list of (role, block), whichever way a protocol groups it, without cache markers."""
    found = []
    for turn in turns(body):
        content = turn.get("content", turn.get("parts"))
        if "role" not in turn:
            found.append(("user" if turn["type"] == "function_call_output" else "assistant", turn))
        elif turn["role"] == "tool":
            found.append(("user", turn))
        else:
            role = turn["role"].replace("model", "assistant")
            found += [(role, block) for block in ([{"text": content}] if isinstance(content, str) else content)]
            found += [(role, call) for call in turn.get("tool_calls", ())]
    return [(role, block) for role, block in found if "cachePoint" not in block]


def _call_or_result(block):
    match block:
        case {"type": "function" | "tool_use", "id": id_} | {"type": "function_call", "call_id": id_}:
            return "call", id_
        case {"toolUse": {"toolUseId": id_}} | {"functionCall": {"id": id_}}:
            return "call", id_
        case {"tool_call_id": id_} | {"tool_use_id": id_} | {"call_id": id_}:
            return "result", id_
        case {"toolResult": {"toolUseId": id_}} | {"functionResponse": {"id": id_}}:
            return "result", id_
    return None, None


_IDS = {"openai-chat": r"[\w-]{1,40}", "bedrock": r"[\w.:-]{1,64}"}


def check_order(protocol, body, *, ids=None, signed_calls=True):
    waiting, seen = [], set()
    for role, block in steps(body):
        kind, call_id = _call_or_result(block)
        if kind == "call":
            assert re.fullmatch(ids or _IDS.get(protocol, r"[\w-]{1,64}"), call_id, re.ASCII)
            assert call_id not in seen
            seen.add(call_id)
            waiting.append(call_id)
        elif kind == "result":
            assert call_id == waiting.pop(0)
        else:
            assert role == "assistant" or not waiting, "results come directly after their calls"
            assert block.get("text", "x").strip() or (protocol, role) == ("openai-chat", "assistant")
    assert not waiting
    if protocol in ("anthropic", "gemini", "bedrock"):
        roles = [turn["role"] for turn in turns(body)]
        assert all(one != other for one, other in pairwise(roles))
        assert protocol == "anthropic" or roles[0] == "user"
        assert all(turn.get("content") or turn.get("parts") for turn in turns(body))
    if protocol == "gemini" and signed_calls:
        for turn in turns(body):
            assert all("thoughtSignature" in call for call in [p for p in turn["parts"] if "functionCall" in p][:1])
    if protocol == "bedrock" and seen:
        assert body["toolConfig"]["tools"]


def check(protocol, body, **rules):
    check_order(protocol, body, **rules)
    if protocol == "openai-chat":  # what compatible servers add to OpenAI's message
        added = ("reasoning_content", "reasoning_details")
        body = body | {"messages": [{k: v for k, v in turn.items() if k not in added} for turn in body["messages"]]}
    validate(protocol, body)
