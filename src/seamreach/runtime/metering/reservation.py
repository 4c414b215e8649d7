"""Reserves a model call in its agent's budgets. Dollars are reserved for the input and an enforced output cap."""

from typing import Any

from seamreach.core.store import StoreError
from seamreach.governance.limits.quotas import BudgetExhausted, Hold, Meter
from seamreach.llm.chunks import Failure, ModelError
from seamreach.llm.dialect import Price
from seamreach.llm.models import Models
from seamreach.llm.operation import Candidate
from seamreach.llm.request import ChatRequest, estimate_tokens

DEFAULT_OUTPUT_TOKENS = 8192
LEAST_OUTPUT_TOKENS = 64
INPUT_MARGIN = 1.25
"""The estimate is for prose; code and numbers take more tokens."""

# A vendor's own fields that would choose another model, or lift the cap, behind the meter's back.
# Google takes each in snake case and in camel case, so they are compared without either.
_GOVERNED_FIELDS = frozenset({
    "model", "models", "fallbacks", "n", "bestof", "candidatecount", "maxtokens", "maxcompletiontokens",
    "maxoutputtokens", "maxnewtokens", "npredict", "numpredict", "ncmpl", "generationconfig=", "inferenceconfig=",
})  # fmt: skip
_LABELS = ("metadata", "client_metadata")


def check_extra(fields: dict[str, Any], depth: int = 3) -> None:
    for name, value in fields.items():
        bare = str(name).replace("_", "").lower()
        if bare in _GOVERNED_FIELDS or (f"{bare}=" in _GOVERNED_FIELDS and not isinstance(value, dict)):
            raise ModelError.of("denied", f'the extra field "{name}" is not allowed. Use `model` and `max_tokens`.')
        if isinstance(value, dict) and depth > 1 and name not in _LABELS:
            check_extra(value, depth - 1)


async def reserve(meter: Meter, models: Models, request: ChatRequest) -> tuple[Hold, ChatRequest]:
    """Returns the hold, and the request with its cap. Raises `ModelError`."""
    try:
        if not meter.counts_dollars:
            return await meter.reserve(user=request.user), request
        return await _reserve_dollars(meter, await models.router.route(models.chat, request), request)
    except BudgetExhausted as error:
        raise ModelError(Failure("budget", str(error), retry_after_ms=error.retry_after_ms)) from None
    except StoreError:
        raise ModelError.of("overloaded", "the gateway cannot read its budgets, so it sent nothing.") from None


async def _reserve_dollars(
    meter: Meter, candidates: list[Candidate[ChatRequest]], request: ChatRequest
) -> tuple[Hold, ChatRequest]:
    input_tokens = int(estimate_tokens(candidates[0].request) * INPUT_MARGIN)
    prices = [await _price(candidate, input_tokens) for candidate in candidates]
    input_usd = input_tokens * max(max(price.input, price.cache_write or 0) for price in prices) / 1e6
    token_usd = max(price.output for price in prices) / 1e6
    cap = candidates[0].request.max_tokens or await _default_cap(candidates[0], input_tokens)
    try:
        hold = await meter.reserve(user=request.user, usd=input_usd + cap * token_usd)
    except BudgetExhausted as error:
        # A cap that the caller never asked for must not keep it from the last of its budget.
        details = error.details
        if request.max_tokens or not token_usd or details["unit"] != "usd" or details["reason"] == "held":
            raise
        cap = min(cap, int((details["remaining"] - input_usd) / token_usd) - 1)
        if cap < LEAST_OUTPUT_TOKENS:
            raise
        hold = await meter.reserve(user=request.user, usd=input_usd + cap * token_usd)
    return hold, request.replace(max_tokens=cap) if token_usd else request


async def _default_cap(candidate: Candidate[ChatRequest], input_tokens: int) -> int:
    """Providers refuse a cap that, with the prompt, is more than the window."""
    window = await candidate.context_window()
    room = window - input_tokens if window else DEFAULT_OUTPUT_TOKENS
    # With no room by our padded estimate the prompt may still fit, and the provider is the judge of that.
    return min(DEFAULT_OUTPUT_TOKENS, max(room, LEAST_OUTPUT_TOKENS))


async def _price(candidate: Candidate[ChatRequest], input_tokens: int) -> Price:
    if target := candidate.target:
        await target.pricing.load()
        if price := target.pricing.price(input_tokens):
            return price
    model = candidate.name.partition("/")[2]
    raise ModelError.of(
        "budget",
        f"{candidate.name} has no known price, so it cannot be counted against a dollar budget. An operator can set "
        f'providers.{candidate.provider}.models: {{"{model}": {{price: {{input: 1.0, output: 2.0}}}}}}, '
        "in dollars for a million tokens.",
    )
