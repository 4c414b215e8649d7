"""Anthropic's Messages, with defaults for the other servers that speak it."""

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.anthropic.request import encode
from seamreach.llm.wire.anthropic.response import MessagesDecoder
from seamreach.llm.wire.families import claude

_COMPATIBLE = {
    "options": {
        "top_p": "top_p",
        "top_k": "top_k",
        "service_tier": "service_tier",
        "user": "metadata.user_id",
        "parallel_tool_calls": "tool_choice.disable_parallel_tool_use",
    },
    "service_tiers": {"default": "standard_only", "priority": "auto"},
    "audio": False,
    "json_mode": False,
    "default_max_tokens": 8192,
    "call_id_length": 64,
    "cache": "markers",
    "structured_output": "strict_schema",
    "reasoning_on": {"thinking": {"type": "enabled", "budget_tokens": "{budget}"}},
    "reasoning_off": {"thinking": {"type": "disabled"}},
    "budget_within_max_tokens": True,
    "forced_tools": "without_reasoning",
    "temperature": "without_reasoning",
}

PROTOCOL = WireProtocol(
    name="anthropic",
    path="/v1/messages",
    key_header="x-api-key",
    # The later version refuses `temperature` on every model, and compatible servers may not know it.
    headers={"anthropic-version": "2023-06-01"},
    encode=encode,
    decoder=MessagesDecoder,
    rules=[
        ("*", _COMPATIBLE),
        *claude(),
        ("claude-*", {"text_documents": True}),
        ("claude-opus-* claude-sonnet-5.6 claude-fable-* claude-mythos-*", {"system_in_history": True}),
        ("claude-opus-3.* claude-opus-4.*", {"system_in_history": False}),
        ("claude-opus-4.8", {"system_in_history": True}),
    ],
)
