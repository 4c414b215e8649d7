from collections import Counter

import pytest

from seamreach import ConfigError, Image, Message, ModelError, Seam, Tool, ToolCall
from seamreach.testing import Say, ScriptedProvider
from tests.support.models import FakeModel

MODELS = {
    "tiny": {"price": {"input": 0.1, "output": 0.1}, "context_window": 1000, "images": False, "tools": False},
    "cheap": {"price": {"input": 1, "output": 1}, "context_window": 50_000, "reasoning_on": None},
    "dear": {"price": {"input": 100, "output": 100}, "context_window": 100_000},
}
CHEAPEST = ["p/dear", "p/unpriced", "p/cheap", "p/tiny"]
NOWHERE = {"base_url": "http://127.0.0.1:9/v1", "models": MODELS}


def seam_with(**config):
    return Seam({"providers": dict.fromkeys("pqr", NOWHERE), **config})


async def route(seam, request="hi", **fields):
    return [target.model for target in await seam.explain(request, **fields)]


async def test_names_then_task_tags_then_the_default_decide():
    seam = seam_with(
        models={"fast": ["p/a", "backup"], "backup": ["q/b", "p/a"], "claude-*": "r/claude-*"},
        router={"default": "fast", "rules": [{"task": "code*", "model": "q/coder"}]},
    )
    assert await route(seam) == await route(seam, model="auto", task="other") == ["p/a", "q/b"]
    assert await route(seam, task="code-review") == ["q/coder"]
    assert await route(seam, task="code", model="p/org/model") == ["p/org/model"]
    assert await route(seam, model="claude-x") == ["r/claude-x"]


async def test_a_catch_all_alias_leaves_provider_names_alone():
    seam = seam_with(models={"*": "p/*", "fast": "q/b"})
    assert [await route(seam, model=name) for name in ("any", "org/any", "q/a", "fast")] == [
        ["p/any"], ["p/org/any"], ["q/a"], ["q/b"],
    ]  # fmt: skip


async def test_defaults_fill_only_what_is_unset():
    seam = seam_with(models={"calm": {"targets": "p/a", "defaults": {"temperature": 0.1, "max_tokens": 9}}})
    [target] = await seam.explain("hi", model="calm", temperature=0)
    assert (target.body["temperature"], target.body["max_tokens"]) == (0, 9)


@pytest.mark.parametrize(
    ("config", "problem"),
    [
        ({"models": {"a": "b", "b": "a"}}, "lead in a circle: a → b → a"),
        ({"models": {"a": "deepsek/x"}}, 'Did you mean "deepseek"'),
        ({"models": {"a": {"targets": ["p/a"], "weights": [1, 2]}}}, "one weight for each"),
        ({"models": {"a": "p/*"}}, "stands for"),
        ({"router": {"rules": [{"task": "x"}]}}, "either a `model`"),
        ({"router": {"default": "fsat"}, "models": {"fast": "p/a"}}, 'router.default: .*Did you mean "fast"'),
    ],
)
def test_a_route_that_leads_nowhere_is_refused_at_load(config, problem):
    with pytest.raises(ConfigError, match=problem):
        seam_with(**config)


async def test_the_cheapest_model_that_fits_comes_first():
    seam = seam_with(router={"rules": [{"cheapest": CHEAPEST}]})
    assert await route(seam) == ["p/tiny", "p/cheap", "p/dear", "p/unpriced"]
    assert (await route(seam, "word " * 2000))[0] == "p/cheap"
    assert (await route(seam, max_tokens=60_000))[0] == "p/dear"
    assert (await route(seam, tools=[Tool("t")]))[0] == "p/cheap"
    assert (await route(seam, [Message.user(Image.from_bytes(b"x", "image/png"))]))[0] == "p/cheap"
    assert "p/cheap" not in await route(seam, reasoning="high")


async def test_a_cost_cap_leaves_out_the_dear_and_the_unpriced_and_bounds_the_output():
    seam = seam_with(router={"rules": [{"cheapest": CHEAPEST, "max_cost_usd": 0.005}]})
    tiny, cheap = await seam.explain("hi")
    assert (tiny.model, cheap.model, "max_tokens" in tiny.body) == ("p/tiny", "p/cheap", False)
    assert 4900 < cheap.body["max_tokens"] <= 5000
    with pytest.raises(ModelError, match=r"budget: .*p/dear: it would cost about \$0.10"):
        await seam_with(router={"rules": [{"cheapest": "p/dear", "max_cost_usd": 0.005}]}).complete("hi")
    with pytest.raises(ModelError, match="context_overflow"):
        await seam.complete("word " * 100_000)


async def test_weights_share_the_load_and_a_session_keeps_its_target_in_any_process():
    def pool(**weights):
        config = {"models": {"pool": {"targets": list(weights), "weights": list(weights.values())}}}
        return Seam(config, models={name: FakeModel(name) for name in weights})

    async def homes(seam, sessions):
        return [(await seam.complete("hi", model="pool", session=session)).text for session in sessions]

    sessions = [f"s-{number}" for number in range(1000)]
    first = await homes(pool(a=3, b=1, spare=0), sessions)
    assert first == await homes(pool(spare=0, b=1, a=3), sessions)
    for shares in (Counter(first), Counter(await homes(pool(a=3, b=1, spare=0), [None] * 1000))):
        assert (650 < shares["a"] < 850, shares["spare"]) == (True, 0)
    grown = await homes(pool(a=3, b=1, c=1), sessions)
    assert {now for before, now in zip(first, grown, strict=True) if now != before} == {"c"}


async def test_a_conversation_with_no_session_returns_to_the_issuer_of_its_reasoning():
    async with ScriptedProvider(lambda request: Say("fine", thinking="hm")) as provider:
        config = {
            "providers": dict.fromkeys("ab", provider.config("anthropic")),
            "models": {"pool": {"targets": ["a/m", "b/m"], "weights": [1000, 1]}},
        }
        async with Seam(config) as seam:
            history = [Message.user("hi"), (await seam.complete("hi", model="b/m")).message, Message.user("more")]
            assert await route(seam, history, model="pool") == ["b/m", "a/m"]


async def test_a_tool_loop_with_no_session_stays_on_one_target_and_loops_are_spread():
    seam, homes = seam_with(models={"pool": {"targets": ["p/m", "q/m"], "weights": [1, 1]}}), set()
    for number in range(20):
        history, routes = [Message.user("hi")], set()
        for step in range(5):
            call = ToolCall(f"call_{number}_{step}", "f", "{}")
            history += [Message.assistant(call), Message.tool_result(call.id, "ok")]
            routes.add((await route(seam, history, model="pool"))[0])
        assert len(routes) == 1
        homes |= routes
    assert homes == {"p/m", "q/m"}


async def test_a_task_tag_or_a_reload_moves_a_running_session_at_once():
    config = {
        "models": {"pool": {"targets": ["a", "b"], "weights": [1, 0]}},
        "router": {"default": "pool", "rules": [{"task": "hard", "model": "c"}]},
    }
    seam = Seam(config, models={name: FakeModel(name) for name in "abc"})
    assert [(await seam.complete("hi", session="s", task=task)).text for task in (None, "hard", None)] == [*"aca"]
    config["models"]["pool"]["weights"] = [0, 1]
    await seam.reload()
    assert (await seam.complete("hi", session="s")).text == "b"
