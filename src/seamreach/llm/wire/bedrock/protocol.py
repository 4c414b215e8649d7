"""Converse, with the defaults of the model families that Bedrock serves."""

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.bedrock.request import encode
from seamreach.llm.wire.bedrock.response import ConverseDecoder
from seamreach.llm.wire.families import claude

_ANY_MODEL = {
    "user_first": True,
    "blank_stops": False,
    "media_urls": False,
    "call_id_length": 64,
    "max_temperature": 1.0,
    "tool_choices": ["required", "named"],
    "structured_output": "strict_schema",
    "reasoning_on": {"outputConfig": {"effort": "{effort}"}},
    "reasoning_off": {},
}

PROTOCOL = WireProtocol(
    name="bedrock",
    path="/model/{model}/converse-stream",
    encode=encode,
    decoder=ConverseDecoder,
    rules=[
        ("*", _ANY_MODEL),
        ("*amazon.nova*", {"cache": "markers", "structured_output": "prompt"}),
        ("*meta.llama*", {"tool_choices": [], "structured_output": "prompt", "reasoning_on": None}),
        ("*mistral.*", {"call_id_length": 9, "call_id_alphanumeric": True}),
        *claude(thinking_under="additionalModelRequestFields"),
        ("claude-*-3.0 claude-sonnet-3.5", {"cache": "none"}),
    ],
)
