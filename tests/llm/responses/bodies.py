"""Response bodies for every protocol, built event by event."""

import json
import struct
from zlib import crc32

PROTOCOLS = ["openai-chat", "openai-responses", "anthropic", "gemini", "bedrock"]
TEXT = "你好\u2028wörld\u0085 🙂"
DONE = b"data: [DONE]\n\n"


def dumps(value):
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()


def sse(event):
    name = event.get("type")
    return (b"event: %s\n" % name.encode() if isinstance(name, str) else b"") + b"data: %s\n\n" % dumps(event)


def frame(name, payload, kind="event"):
    named = {f":{kind}-type": name, ":content-type": "application/json", ":message-type": kind}
    headers = b"".join(b"%c%s\7%s%s" % (len(k), k.encode(), len(v).to_bytes(2), v.encode()) for k, v in named.items())
    body = dumps(payload)
    lengths = struct.pack(">II", 16 + len(headers) + len(body), len(headers))
    message = lengths + crc32(lengths).to_bytes(4) + headers + body
    return message + crc32(message).to_bytes(4)


def encode(protocol, *events):
    """An event is bytes, or JSON. For Bedrock, that is `{its name: its payload}`."""
    write = (lambda event: frame(*next(iter(event.items())))) if protocol == "bedrock" else sse
    return b"".join(event if isinstance(event, bytes) else write(event) for event in events)


def chat(finish=None, **delta):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "model": "m", "choices": [choice]}


def fragment(index=None, call_id=None, name=None, arguments=None):
    return chat(tool_calls=[{"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}])


def responses(name, **fields):
    return {"type": f"response.{name}", **fields}


def call_item(number, arguments="", **fields):
    ids = {"id": f"fc_{number}", "call_id": f"c{number}"}
    return {"type": "function_call", **ids, "name": "f", "arguments": arguments, **fields}


def message_item(words, item_id="msg"):
    return {"type": "message", "id": item_id, "content": [{"type": "output_text", "text": words}]}


def block(phase, index, **fields):
    return {"type": f"content_block_{phase}", "index": index, **fields}


def gemini(*parts, finish=None, **fields):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, "finishReason": finish}], **fields}


def converse(phase, index, **fields):
    return {f"contentBlock{phase}": {"contentBlockIndex": index, **fields}}


def text(protocol, words):
    counts = {"promptTokenCount": 10, "candidatesTokenCount": 1, "totalTokenCount": 11}
    return {
        "openai-chat": chat(content=words),
        "openai-responses": responses("output_text.delta", item_id="msg", output_index=1, delta=words),
        "anthropic": block("delta", 1, delta={"type": "text_delta", "text": words}),
        "gemini": gemini({"text": words}, usageMetadata=counts),
        "bedrock": converse("Delta", 1, delta={"text": words}),
    }[protocol]


def call_start(protocol):
    """Gemini has none: its calls come whole."""
    return {
        "openai-chat": fragment(0, "c1", "f", ""),
        "openai-responses": responses("output_item.added", output_index=2, item=call_item(1)),
        "anthropic": block("start", 2, content_block={"type": "tool_use", "id": "c1", "name": "f", "input": {}}),
        "bedrock": converse("Start", 2, start={"toolUse": {"toolUseId": "c1", "name": "f"}}),
    }[protocol]


def arguments(protocol, piece):
    return {
        "openai-chat": chat(tool_calls=[{"index": 0, "function": {"arguments": piece}}]),
        "openai-responses": responses("function_call_arguments.delta", item_id="fc_1", output_index=2, delta=piece),
        "anthropic": block("delta", 2, delta={"type": "input_json_delta", "partial_json": piece}),
        "bedrock": converse("Delta", 2, delta={"toolUse": {"input": piece}}),
    }[protocol]


def ending(protocol, reason=None):
    """The first event is the finish signal. The usage is 10 tokens in, 4 of them cached, and 5 out."""
    cached = {"cached_tokens": 4}
    if protocol == "openai-chat":
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15, "prompt_tokens_details": cached}
        return [chat(reason or "stop"), {"choices": [], "usage": usage}, DONE]
    if protocol == "openai-responses":
        usage = {"input_tokens": 10, "output_tokens": 5, "input_tokens_details": cached}
        response = {"output": [], "usage": usage, "incomplete_details": reason and {"reason": reason}}
        return [responses("incomplete" if reason else "completed", response=response)]
    if protocol == "anthropic":
        usage = {"input_tokens": 6, "output_tokens": 5, "cache_read_input_tokens": 4}
        delta = {"stop_reason": reason or "end_turn"}
        return [{"type": "message_delta", "delta": delta, "usage": usage}, {"type": "message_stop"}]
    if protocol == "gemini":
        usage = {"promptTokenCount": 10, "cachedContentTokenCount": 4, "candidatesTokenCount": 2}
        usage |= {"thoughtsTokenCount": 3, "totalTokenCount": 15}
        return [gemini(finish=reason or "STOP", usageMetadata=usage)]
    usage = {"inputTokens": 6, "outputTokens": 5, "cacheReadInputTokens": 4}
    return [{"messageStop": {"stopReason": reason or "end_turn"}}, {"metadata": {"usage": usage}}]


def answer(protocol, words="hi"):
    return encode(protocol, text(protocol, words), *ending(protocol))


def rich(protocol):
    """Signed thinking ("hm"), `TEXT`, and the call `f({"a":"é"})`, without the ending."""
    reasoning = {"type": "reasoning", "id": "rs", "summary": [{"text": "hm"}], "encrypted_content": "c2ln"}
    thinking = {
        "openai-chat": [chat(reasoning="hm", reasoning_details=[{"type": "t", "text": "hm", "signature": "c2ln"}])],
        "openai-responses": [
            responses("created", response={"id": "r"}),
            responses("reasoning_summary_text.delta", item_id="rs", output_index=0, delta="hm"),
            responses("output_item.done", output_index=0, item=reasoning),
            responses("output_item.done", output_index=5, item={"type": "web_search_call", "id": "ws"}),
        ],
        "anthropic": [
            {"type": "message_start", "message": {"id": "m", "content": [], "usage": {"input_tokens": 99}}},
            block("start", 0, content_block={"type": "thinking", "thinking": ""}),
            block("delta", 0, delta={"type": "thinking_delta", "thinking": "hm"}),
            block("delta", 0, delta={"type": "signature_delta", "signature": "c2ln"}),
            block("stop", 0),
            block("start", 5, content_block={"type": "server_tool_use", "id": "s", "name": "search", "input": {}}),
            block("delta", 5, delta={"type": "input_json_delta", "partial_json": '{"q":1}'}),
        ],
        "gemini": [gemini({"text": "hm", "thought": True, "thoughtSignature": "c2ln"}, {"executableCode": {}})],
        "bedrock": [
            {"messageStart": {"role": "assistant"}},
            converse("Delta", 0, delta={"reasoningContent": {"text": "hm"}}),
            converse("Delta", 0, delta={"reasoningContent": {"signature": "c2ln"}}),
            converse("Delta", 4, delta={"reasoningContent": {"redactedContent": "YQ=="}}),
            converse("Delta", 4, delta={"reasoningContent": {"redactedContent": "Yg=="}}),
            converse("Start", 5, start={"toolUse": {"toolUseId": "s", "name": "search", "type": "server_tool_use"}}),
            converse("Start", 6, start={"toolResult": {"toolUseId": "s"}}),
            converse("Delta", 6, delta={"toolResult": [{"text": "found"}]}),
        ],
    }[protocol]
    if protocol == "gemini":
        call = [gemini({"functionCall": {"id": "c1", "name": "f", "args": {"a": "é"}}})]
    else:
        call = [call_start(protocol), arguments(protocol, '{"a":'), arguments(protocol, '"é"}')]
    return [*thinking, text(protocol, TEXT[:3]), text(protocol, TEXT[3:]), *call]


SOURCE_URL = "https://weather.example/paris"
_PAGE = {"url": SOURCE_URL, "title": "Forecast"}
CITATION = {"type": "web_search_result_location", **_PAGE, "cited_text": "Clear skies", "encrypted_index": "c2ln"}
_ANNOTATION = {"type": "url_citation", **_PAGE, "start_index": 0, "end_index": 5}
_GROUNDING = {
    "groundingChunks": [{"web": {"uri": SOURCE_URL, "title": "Forecast"}}],
    "groundingSupports": [{"segment": {"startIndex": 10, "endIndex": 15}, "groundingChunkIndices": [0]}],
}
_SECOND_MESSAGE = [{"text": ""}, {"text": "sunny today.", "annotations": [_ANNOTATION]}]
CITED = {
    "openai-chat": [
        chat(content="巴黎 is sunny today."),
        chat(annotations=[{"type": "url_citation", "url_citation": {**_PAGE, "start_index": 6, "end_index": 11}}]),
    ],
    "openai-responses": [
        responses("output_item.done", item=message_item("巴黎 is ")),
        responses("output_item.done", item={"type": "message", "id": "second", "content": _SECOND_MESSAGE}),
    ],
    "anthropic": [
        block("delta", 0, delta={"text": "巴黎 is "}),
        block("stop", 0),
        block("delta", 1, delta={"type": "citations_delta", "citation": CITATION}),
        block("delta", 1, delta={"text": "sunny"}),
        block("stop", 1),
        block("delta", 2, delta={"text": " today."}),
    ],
    "gemini": [
        gemini({"text": "巴黎 is "}, {"text": "sunny today.", "thoughtSignature": "c2ln"}),
        {"candidates": [{"groundingMetadata": _GROUNDING}]},
    ],
    "bedrock": [
        converse("Delta", 0, delta={"text": "巴黎 is "}),
        converse("Delta", 1, delta={"text": "sunny"}),
        converse("Delta", 1, delta={"citation": {"title": "Forecast", "location": {"web": {"url": SOURCE_URL}}}}),
        converse("Delta", 2, delta={"text": " today."}),
    ],
}


def cited(protocol):
    """The text "巴黎 is sunny today.", with a page cited for "sunny"."""
    return encode(protocol, *CITED[protocol], *ending(protocol))
