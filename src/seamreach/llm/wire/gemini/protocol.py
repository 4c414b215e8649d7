"""generateContent, with the defaults of Gemini's generations."""

from typing import Any

from seamreach.llm.wire import WireProtocol
from seamreach.llm.wire.gemini.request import encode
from seamreach.llm.wire.gemini.response import GeminiDecoder


def _thinking(**config: Any) -> dict[str, Any]:
    return {"generationConfig": {"thinkingConfig": config}}


_NEWEST = {
    "options": {
        "top_p": "generationConfig.topP",
        "top_k": "generationConfig.topK",
        "frequency_penalty": "generationConfig.frequencyPenalty",
        "presence_penalty": "generationConfig.presencePenalty",
        "seed": "generationConfig.seed",
        "service_tier": "serviceTier",
    },
    "service_tiers": {"default": "standard", "flex": "flex", "priority": "priority"},
    "image_detail": True,
    "assistant_images": True,
    "strict_tools": True,
    "user_first": True,
    "signed_calls": True,
    "call_id_length": 64,
    "max_stop_sequences": 5,
    "thinks_by_default": True,
    "reasoning_on": _thinking(includeThoughts=True, thinkingLevel="{effort}"),
}
_SECOND = {
    "image_detail": False,
    "strict_tools": False,
    "signed_calls": False,
    "charges_each_search": False,
    "output_with_tools": False,
    "reasoning_on": _thinking(includeThoughts=True, thinkingBudget="{budget}"),
    "reasoning_off": _thinking(thinkingBudget=0),
    "efforts": ["minimal", "low", "medium", "high", "xhigh"],
}

PROTOCOL = WireProtocol(
    name="gemini",
    path="/v1beta/models/{model}:streamGenerateContent?alt=sse",
    key_header="x-goog-api-key",
    encode=encode,
    decoder=GeminiDecoder,
    rules=[
        ("*", _NEWEST),
        ("*gemini-4*", {"efforts": ["low", "medium", "high", "xhigh"]}),
        ("*gemini-3-flash* *gemini-3*-flash-lite*", {"efforts": ["minimal", "low", "medium", "high"]}),
        ("*gemini-3-pro*", {"efforts": ["low", "high"]}),
        ("*gemini-2* *gemini-1*", _SECOND),
        ("*gemini-2.5-pro*", {"reasoning_off": None}),
        ("*gemini-2.0* *gemini-1* *gemma-3*", {"reasoning_on": None, "reasoning_off": {}, "thinks_by_default": False}),
    ],
)
