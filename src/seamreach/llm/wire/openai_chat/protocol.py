"""Chat Completions, with the defaults that suit most compatible servers."""

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.families import GPT_LIMITS, GPT_REASONING
from seamreach.llm.wire.openai_chat.request import encode
from seamreach.llm.wire.openai_chat.response import ChatDecoder

PROTOCOL = WireProtocol(
    name="openai-chat",
    path="/chat/completions",
    encode=encode,
    decoder=ChatDecoder,
    rules=[
        ("*", {"reasoning_on": {"reasoning_effort": "{effort}"}, "reasoning_off": {"reasoning_effort": "none"}}),
        ("gpt-4* gpt-3* gpt-5* gpt-6* o1* o3* o4*", {"max_stop_sequences": 4}),
        ("gpt-5* gpt-6* o1* o3* o4*", {"max_tokens_field": "max_completion_tokens"}),
        *GPT_REASONING,
        *GPT_LIMITS,
        ("gpt-6*", {"efforts": ["low", "medium", "high", "xhigh"]}),
        ("gpt-6.3-astra* gpt-6-luna* o3* o4*", {"max_stop_sequences": 0}),
        ("gpt-5.4* gpt-5.5* gpt-5.6* gpt-6*", {"tools_while_reasoning": False}),
    ],
)
