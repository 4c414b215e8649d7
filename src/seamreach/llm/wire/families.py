"""What model families take, on whichever protocol and vendor they are served.

A family's widest pattern describes its newest models, so that a model released tomorrow works today.
"""

from typing import Any

from seamreach.llm.wire import Rules

GPT_REASONING: Rules = [
    ("gpt-4* gpt-3*", {"reasoning_on": None, "reasoning_off": {}}),
    ("gpt-5* gpt-6*", {"temperature": "without_reasoning", "efforts": ["low", "medium", "high", "xhigh"]}),
    ("gpt-5.5* gpt-5.6* gpt-6*", {"thinks_by_default": True}),
    ("gpt-6*", {"efforts": ["low", "medium", "high", "xhigh", "max"]}),
    ("gpt-5.1*", {"efforts": ["low", "medium", "high"]}),
    ("o1* o3* o4* gpt-5 gpt-5-*", {"thinks_by_default": True, "temperature": "never", "reasoning_off": None}),
    ("o1* o3* o4*", {"efforts": ["low", "medium", "high"]}),
    ("gpt-5 gpt-5-*", {"efforts": ["minimal", "low", "medium", "high"]}),
]
GPT_LIMITS: Rules = [
    ("gpt-5* gpt-6*", {"max_output_tokens": 128_000}),
    ("gpt-6.3-astra* gpt-6.2-sol* gpt-6-luna*", {"context_window": 922_000}),
]


def claude(*, thinking_under: str | None = None) -> Rules:
    """`thinking_under` names the field that holds Claude's own request fields, on a protocol that is not its own."""

    def fields(**own: Any) -> dict[str, Any]:
        return {thinking_under: own} if thinking_under else own

    def adaptive(**more: str) -> dict[str, Any]:
        return fields(thinking={"type": "adaptive", **more}, output_config={"effort": "{effort}"})

    disabled = fields(thinking={"type": "disabled"})
    newest = {
        "max_output_tokens": 128_000,
        "default_max_tokens": 32_000,
        "max_temperature": 1.0,
        "temperature": "never",
        "forced_tools": "never",
        "prefill": False,
        "structured_output": "strict_schema",
        "thinks_by_default": True,
        "thinking_bound_to_prefix": True,
        "budget_within_max_tokens": False,
        "efforts": ["low", "medium", "high", "xhigh", "max"],
        "reasoning_on": adaptive(display="summarized"),
        "reasoning_off": None,
        "cache": "markers",
    }
    unbound = {"forced_tools": "always", "thinking_bound_to_prefix": False}
    on_budget = {
        "max_output_tokens": 64_000,
        "context_window": 200_000,
        "temperature": "without_reasoning",
        "forced_tools": "without_reasoning",
        "prefill": True,
        "budget_within_max_tokens": True,
        "efforts": ["minimal", "low", "medium", "high", "xhigh", "max"],
        "reasoning_on": fields(thinking={"type": "enabled", "budget_tokens": "{budget}"}),
    }
    first_fives = "*claude-*-5 *claude-*-5-2026* *claude-*-5@* *claude-*-5-v*"
    return [
        ("*claude-*", newest),
        (first_fives, unbound),
        ("*claude-*-5-5*", {"forced_tools": "never", "thinking_bound_to_prefix": True}),
        ("*claude-sonnet-5 *claude-opus-5 *claude-haiku-5*", {"reasoning_off": disabled}),
        ("*claude-haiku-5*", {"forced_tools": "always"}),
        ("*claude-sonnet-5-5*", {"reasoning_off": fields(thinking={"type": "between_tools"})}),
        ("*claude-*-4* *claude-3*", {**unbound, "thinks_by_default": False, "reasoning_off": {}}),
        ("*claude-*-4-6*", {"temperature": "without_reasoning", "efforts": ["low", "medium", "high", "max"]}),
        ("*claude-*-4-5* *claude-*-4-1* *claude-*-4-0* *claude-*-4-2025* *claude-*-4@* *claude-3*", on_budget),
        ("*claude-*-4-1* *claude-*-4-0* *claude-*-4-2025* *claude-*-4@* *claude-3*", {"structured_output": "prompt"}),
        ("*claude-opus-4-1* *claude-opus-4-0* *claude-opus-4-2025*", {"max_output_tokens": 32_000}),
        ("*claude-3-5*", {"max_output_tokens": 8192, "reasoning_on": None}),
        ("*claude-3-haiku* *claude-3-opus* *claude-3-sonnet*", {"max_output_tokens": 4096, "reasoning_on": None}),
    ]
