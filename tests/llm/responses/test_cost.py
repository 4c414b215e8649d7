import pytest
from genai_prices import Usage as Counts
from genai_prices import calc_price
from genai_prices.data_snapshot import get_snapshot

from seamreach import Usage
from seamreach.llm.dialect import Dialect
from seamreach.llm.presets import PRESETS
from seamreach.llm.pricing import Pricing
from tests.llm.responses.bodies import answer
from tests.support.wire import play, whole

USAGES = [(1000, 200, 0, 0), (9000, 10, 6000, 2000), (200_000, 5, 0, 0), (272_000, 5, 0, 0), (600_000, 900, 400_000, 0)]


@pytest.mark.parametrize("catalogue", sorted({preset.prices for preset in PRESETS.values() if preset.prices}))
async def test_cost_agrees_with_genai_prices(catalogue):
    compared = 0
    for model in next(provider for provider in get_snapshot().providers if provider.id == catalogue).models[:80]:
        await (pricing := Pricing(model.id, Dialect(), catalogue)).load()
        for prompt, output, read, written in USAGES:
            if cost := pricing.cost_usd(Usage(prompt, output, read, written)):
                counts = Counts(
                    input_tokens=prompt, output_tokens=output, cache_read_tokens=read, cache_write_tokens=written
                )
                assert cost == pytest.approx(float(calc_price(counts, model.id, provider_id=catalogue).total_price))
                compared += 1
    assert compared


@pytest.mark.parametrize("settings, cost", [
    ({"vendor": "deepseek"}, None), ({"dialect": {"price": {"input": 1, "output": 10}}}, 60e-6),
    ({"models": {"m": {"price": {"input": 1, "output": 10, "cache_read": 0.5}}}}, 58e-6),
])  # fmt: skip
async def test_a_configured_price_applies_and_an_unknown_one_is_none(settings, cost):
    assert (await play(whole(answer("openai-chat")), **settings)).usage.cost_usd == cost
