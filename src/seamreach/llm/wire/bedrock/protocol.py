"""Converse, with the defaults of the model families that Bedrock serves."""

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.bedrock.request import FORMATS, encode
from seamreach.llm.wire.bedrock.response import ConverseDecoder
from seamreach.llm.wire.families import claude

_OPTIONS = {"top_p": "inferenceConfig.topP", "service_tier": "serviceTier.type"}
_ANY_MODEL = {
    "options": _OPTIONS,
    "service_tiers": {tier: tier for tier in ("default", "flex", "priority", "reserved")},
    "media_types": list(FORMATS),
    "audio": False,
    "json_mode": False,
    "cache_lifetimes": ["5m"],
    "cache_tools": False,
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
_CLAUDE = {
    "options": _OPTIONS | {"top_k": "additionalModelRequestFields.top_k"},
    "cache_lifetimes": ["5m", "1h"],
    "cache_tools": True,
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
        ("*cohere.embed*", {"embedding_form": "bedrock-cohere"}),
        ("*mistral.*", {"call_id_length": 9, "call_id_alphanumeric": True}),
        *claude(thinking_under="additionalModelRequestFields"),
        ("claude-*", _CLAUDE),
        ("claude-*-3.* claude-*-4.0 claude-*-4.1", {"cache_lifetimes": ["5m"]}),
        ("claude-*-3.0 claude-sonnet-3.5", {"cache": "none"}),
    ],
)
