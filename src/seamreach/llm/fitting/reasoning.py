"""Turns a reasoning effort into the target's own switches."""

from typing import Any, get_args

from seamreach.llm.draft import Draft
from seamreach.llm.fitting.tools import is_forced
from seamreach.llm.messages import Opaque, Thinking
from seamreach.llm.request import Effort

EFFORTS: tuple[Effort, ...] = get_args(Effort)
BUDGETS = {"minimal": 1024, "low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 31_999}


def fit_reasoning(draft: Draft) -> bool:
    """Returns whether the model will reason."""
    request, dialect = draft.request, draft.dialect
    effort = request.reasoning
    if effort is not None and effort not in EFFORTS:
        raise draft.refusal(f"reasoning must be one of {', '.join(EFFORTS)}; not {effort!r}.")
    wanted = dialect.thinks_by_default if effort is None else effort != "none"
    if wanted and (obstacle := _obstacle(draft)):
        if dialect.reasoning_off is None:
            raise draft.refusal(f"{obstacle}, and its reasoning cannot be turned off. Change that, or the model.")
        draft.note(f"reasoning was turned off, because {obstacle}")
        effort = "none"
    if effort is None:
        return wanted
    if effort == "none" and dialect.reasoning_off is not None:
        draft.reasoning_fields = dialect.reasoning_off
        return False
    if dialect.reasoning_on is None:
        draft.note(f'reasoning "{effort}" was dropped: this model has no such setting')
        return dialect.thinks_by_default
    nearest = min(dialect.efforts or [effort], key=lambda offered: _distance(offered, effort))
    if nearest != effort:
        draft.note(f'reasoning "{effort}" was sent as "{nearest}", the nearest that this model has')
    draft.reasoning_fields = _filled(dialect.reasoning_on, {"{effort}": nearest, "{budget}": _budget(draft, nearest)})
    return True


def _obstacle(draft: Draft) -> str | None:
    request, dialect = draft.request, draft.dialect
    if dialect.forced_tools == "without_reasoning" and is_forced(request.tool_choice):
        return "this model cannot reason when it is forced to call a tool"
    if request.tools and not dialect.tools_while_reasoning:
        return "this model takes no tools while it reasons, on this protocol"
    if not dialect.budget_within_max_tokens:
        return None
    if request.max_tokens is not None and request.max_tokens <= BUDGETS["minimal"]:
        return f"this model needs max_tokens above {BUDGETS['minimal']} to think"
    opening, new_turn = None, False
    for message in reversed(request.messages):
        if message.role != "assistant":
            new_turn = message.role != "tool"  # words that follow a tool result begin no new turn
        elif new_turn:
            break
        else:
            opening = message.content[0]
    return "this turn began without it" if opening and not isinstance(opening, Thinking | Opaque) else None


def _budget(draft: Draft, effort: Effort) -> int:
    budget, limit = BUDGETS.get(effort, 0), draft.request.max_tokens
    if not draft.dialect.budget_within_max_tokens or limit is None or budget <= limit * 3 // 4:
        return budget
    budget = max(BUDGETS["minimal"], limit * 3 // 4)
    draft.note(f"the thinking budget was cut to {budget} tokens, to leave room for the answer")
    return budget


def _distance(offered: Effort, wanted: Effort) -> tuple[int, int]:
    steps = EFFORTS.index(offered) - EFFORTS.index(wanted)
    return abs(steps), -steps  # of two as near, the higher


def _filled(template: Any, values: dict[str, Any]) -> Any:
    if isinstance(template, dict):
        return {key: _filled(value, values) for key, value in template.items()}
    return values.get(template, template) if isinstance(template, str) else template
