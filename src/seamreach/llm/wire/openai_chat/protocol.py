"""Chat Completions, with the defaults that suit most compatible servers."""

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.families import CHAT_OPTIONS, GPT
from seamreach.llm.wire.openai_chat.request import encode
from seamreach.llm.wire.openai_chat.response import ChatDecoder

_ANY_MODEL = {
    "reasoning_on": {"reasoning_effort": "{effort}"},
    "reasoning_off": {"reasoning_effort": "none"},
    "options": CHAT_OPTIONS | {"verbosity": "verbosity", "service_tier": "service_tier"},
    "strict_tools": True,
    "image_detail": True,
    "document_urls": False,
    "cache_tools": False,
}

PROTOCOL = WireProtocol(
    name="openai-chat",
    path="/chat/completions",
    encode=encode,
    decoder=ChatDecoder,
    rules=[
        ("*", _ANY_MODEL),
        *GPT,
        ("gpt-3* gpt-4*", {"max_stop_sequences": 4, "options": CHAT_OPTIONS | {"service_tier": "service_tier"}}),
        ("gpt-5* gpt-6* o1* o3* o4*", {"max_tokens_field": "max_completion_tokens", "max_stop_sequences": 0}),
        ("gpt-6*", {"efforts": ["low", "medium", "high", "xhigh"]}),
        ("gpt-5.4* gpt-5.5* gpt-5.6* gpt-6*", {"tools_while_reasoning": False}),
        # It refuses tools only beside an effort that is stated, so its own reasoning can stay on.
        ("gpt-5.5*", {"thinks_by_default": False, "temperature": "never"}),
    ],
)
