"""Orders a rule's models by what this request would cost on each, and leaves out those that it does not fit."""

import math

from seamreach.llm.chunks import Failure, FailureKind, ModelError, Usage
from seamreach.llm.estimate import estimate_tokens
from seamreach.llm.option import Option
from seamreach.llm.outbound import prepare
from seamreach.llm.providers import Target

TYPICAL_OUTPUT_TOKENS = 1000
"""Assumed where a request has no `max_tokens`."""
SAFE_MAX_TOKENS = 8192
"""The most that we ask of a model whose own limit we do not know."""
_TELLING_KINDS: tuple[FailureKind, ...] = ("context_overflow", "budget")


async def cheapest_first(options: list[Option], max_cost_usd: float | None) -> list[Option]:
    """A model with no known price comes last, and never under a cap. Raises `ModelError` if none is left."""
    input_tokens = estimate_tokens(options[0].request)
    costs: list[tuple[float, Option]] = []
    misfits: dict[str, Failure] = {}
    for option in options:
        try:
            await _check_fit(option, input_tokens)
            costs.append((_cost(option, input_tokens, max_cost_usd), option))
        except ModelError as error:
            misfits[option.name] = error.failure
    if costs:
        return [option for _, option in sorted(costs, key=lambda pair: pair[0])]
    kinds = {failure.kind for failure in misfits.values()}
    reasons = " ".join(f"{name}: {failure.message}" for name, failure in misfits.items())
    # A shorter conversation would mend an overflow, so a caller that can compact should hear of that one.
    kind: FailureKind = next((told for told in _TELLING_KINDS if told in kinds), "invalid_request")
    raise ModelError.of(kind, f"no listed model fits this request. {reasons}")


async def _check_fit(option: Option, input_tokens: int) -> None:
    request, window = option.request, await option.context_window()
    if window and (needed := input_tokens + (request.max_tokens or 0)) > window:
        raise ModelError.of("context_overflow", f"about {needed:,} tokens do not fit in its window of {window:,}.")
    if target := option.target:
        dialect = target.dialect
        if request.reasoning not in (None, "none") and dialect.reasoning_on is None and not dialect.thinks_by_default:
            raise ModelError.of("invalid_request", "it does not reason.")
        prepare(request, target)


def _cost(option: Option, input_tokens: int, cap: float | None) -> float:
    request, target = option.request, option.target
    usage = Usage(input_tokens, request.max_tokens or TYPICAL_OUTPUT_TOKENS)
    cost = target.pricing.cost_usd(usage) if target else None
    if cap is None:
        return math.inf if cost is None else cost
    if target is None or cost is None:
        raise ModelError.of("budget", f"it has no known price. Set providers.{option.provider}.models.<model>.price.")
    if cost > cap:
        raise ModelError.of("budget", f"it would cost about ${cost:.4f}, over max_cost_usd of ${cap:g}.")
    if request.max_tokens is None:
        option.request = request.replace(max_tokens=_affordable_tokens(target, input_tokens, cap))
    return cost


def _affordable_tokens(target: Target, input_tokens: int, cap: float) -> int | None:
    price, dialect = target.pricing.price(input_tokens), target.dialect
    if price is None or not price.output:
        return None
    affordable = int((cap * 1e6 - input_tokens * price.input) / price.output)
    if usual := dialect.default_max_tokens or dialect.max_output_tokens:
        return affordable if affordable < usual else None
    return min(affordable, SAFE_MAX_TOKENS) if affordable < (target.pricing.context_window or math.inf) else None
