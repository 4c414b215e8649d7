"""What a model costs: from the config, or else from the table that genai-prices ships. Unknown is None, never zero."""

import asyncio
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NamedTuple

from msgspec.structs import asdict

from seamreach.llm.chunks import Usage
from seamreach.llm.dialect import Dialect, TokenPrice

if TYPE_CHECKING:
    from genai_prices.types import ModelInfo

Units = dict[str, float]
"""What an operation has used, such as `input_tokens` or `seconds`. A kind of token is also among its side's total."""

_FREE = TokenPrice(input=0, output=0)
_RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
    "web_searches": "web_searches_kcount",
    "file_searches": "storage_searches_kcount",
}
_MORE_RATES = {
    **{kind: f"{kind}_mtok" for kind in ("input_audio", "input_image", "input_video", "output_audio", "output_image")},
    "audio_hours": "audio_hours",
    "characters": "input_mchars",
}
# Each unit's rate, and how many of the unit that rate is for.
_UNITS = {"seconds": ("audio_hours", 3600), "characters": ("characters", 1e6), "images": ("images", 1),
          "searches": ("searches", 1000), "input_tokens": ("input", 1e6)}  # fmt: skip
_KINDS_OF_TOKEN = {
    "input": ("cache_read", "input_audio", "input_image", "input_video"),
    "output": ("output_audio", "output_image"),
}
_OTHER_CHARGES = ("requests_kcount", "output_reasoning_mtok")


class Charges(NamedTuple):
    """The billed items that a `Usage` does not count, such as the searches that a provider ran."""

    cache_write_1h_tokens: int = 0
    """These tokens are also among the usage's cache writes."""
    web_searches: int = 0
    file_searches: int = 0


class Pricing:
    """One target's price and context window. Call `load` before the rest."""

    def __init__(self, model: str, dialect: Dialect, catalogue: str | None) -> None:
        self._model = dialect.base_model or model
        self._dialect = dialect
        self._catalogue = catalogue
        own = dialect.price
        self._own = TokenPrice(**asdict(own)) if own and own.input is not None and own.output is not None else None
        self._listed: ModelInfo | None = None
        self._loaded = catalogue is None or (dialect.price is not None and dialect.context_window is not None)

    async def load(self) -> None:
        # The table takes a fifth of a second to import, so only a vendor that it may list pays for that.
        if not self._loaded:
            self._listed = await asyncio.to_thread(_look_up, self._catalogue, self._model)
            self._loaded = True

    @property
    def context_window(self) -> int | None:
        return self._dialect.context_window or (self._listed.context_window if self._listed else None)

    def price(self, input_tokens: int) -> TokenPrice | None:
        """The rates now, for a prompt of this size: some vendors charge by the hour of day, or more for long ones."""
        if self._dialect.price or self._listed is None:
            return self._own
        listed = vars(self._listed.get_prices(datetime.now(UTC)))
        rates = {name: _rate(listed[key], input_tokens) for name, key in _RATES.items() if listed.get(key) is not None}
        if "input" not in rates or "output" not in rates or any(map(listed.get, _OTHER_CHARGES)):
            return _FREE if self._model.endswith(":free") else None
        return TokenPrice(**rates)

    def cost_usd(self, usage: Usage, charges: Charges | None = None) -> float | None:
        if usage.input_tokens is None or usage.output_tokens is None:
            return None
        if (price := self.price(usage.input_tokens)) is None:
            return None
        read, written = usage.cache_read_tokens or 0, usage.cache_write_tokens or 0
        write_rate = price.input if price.cache_write is None else price.cache_write
        millionths = (
            max(0, usage.input_tokens - read - written) * price.input
            + read * (price.input if price.cache_read is None else price.cache_read)
            + written * write_rate
            + usage.output_tokens * price.output
        )
        if charges:
            if price.cache_write_1h is not None:
                millionths += min(written, charges.cache_write_1h_tokens) * (price.cache_write_1h - write_rate)
            millionths += 1000 * (
                charges.web_searches * price.web_searches + charges.file_searches * price.file_searches
            )
        return round(millionths / 1e6, 12)

    def has_rate(self, unit: str) -> bool:
        return _UNITS[unit][0] in self._all_rates(0)

    def cost_of(self, units: Units) -> float | None:
        """The cost of an operation other than chat. Tokens need a rate only where no other unit has one."""
        rates = self._all_rates(int(units.get("input_tokens", 0)))
        counted = [
            units[unit] * rates[rate] / size
            for unit, (rate, size) in _UNITS.items()
            if unit != "input_tokens" and unit in units and rate in rates
        ]
        if not counted and ("input" not in rates or "input_tokens" not in units):
            return None
        millionths = 0.0
        for side, kinds in _KINDS_OF_TOKEN.items():
            left = units.get(f"{side}_tokens", 0)
            for kind in kinds:
                if kind in rates:
                    tokens = min(left, units.get(f"{kind}_tokens", 0))
                    millionths, left = millionths + tokens * rates[kind], left - tokens
            if left and side not in rates and not counted:
                return None
            millionths += left * rates.get(side, 0)
        return round(sum(counted) + millionths / 1e6, 12)

    def _all_rates(self, input_tokens: int) -> dict[str, float]:
        if own := self._dialect.price:
            return {name: rate for name, rate in asdict(own).items() if rate is not None}
        if self._listed is None:
            return {}
        listed = vars(self._listed.get_prices(datetime.now(UTC)))
        if self._model.endswith(":free") or (self._catalogue, self._listed.id) == ("openai", "moderation"):
            return {"input": 0, "output": 0}
        keys = {} if any(map(listed.get, _OTHER_CHARGES)) else _RATES | _MORE_RATES
        return {name: _rate(listed[key], input_tokens) for name, key in keys.items() if listed.get(key) is not None}


def _look_up(catalogue: str | None, model: str) -> "ModelInfo | None":
    from genai_prices.data_snapshot import get_snapshot

    providers = get_snapshot().providers
    provider = next((provider for provider in providers if provider.id == catalogue), None)
    return provider.find_model(model.lower(), all_providers=providers) if provider else None


def _rate(listed: Any, input_tokens: int) -> float:
    tiers = [tier.price for tier in getattr(listed, "tiers", ()) if input_tokens > tier.start]
    return float(tiers[-1] if tiers else getattr(listed, "base", listed))
