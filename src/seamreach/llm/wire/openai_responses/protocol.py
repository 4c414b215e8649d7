"""Responses, with the defaults of OpenAI's own models."""

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.families import GPT
from seamreach.llm.wire.openai_responses.request import encode
from seamreach.llm.wire.openai_responses.response import ResponsesDecoder

_OPTIONS = {name: name for name in ("top_p", "service_tier", "parallel_tool_calls", "user")}
_ANY_MODEL = {
    "options": _OPTIONS | {"verbosity": "text.verbosity"},
    "audio": False,
    "image_detail": True,
    "strict_tools": True,
    "max_stop_sequences": 0,
    "min_output_tokens": 16,
    "call_id_length": 64,
    "strict_schemas": True,
    "reasoning_on": {"reasoning": {"effort": "{effort}", "summary": "auto"}},
    "reasoning_off": {"reasoning": {"effort": "none"}},
    "body": {"include": ["reasoning.encrypted_content"]},
}

PROTOCOL = WireProtocol(
    name="openai-responses",
    path="/responses",
    encode=encode,
    decoder=ResponsesDecoder,
    rules=[("*", _ANY_MODEL), ("gpt-4* gpt-3*", {"body": {"include": None}, "options": _OPTIONS}), *GPT],
)
