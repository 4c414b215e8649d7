import json

from seamreach.testing import ScriptedProvider
from tests.support.cli import seamreach

KEY = "sk-planted-0123456789"


async def test_it_shows_the_exact_body_and_sends_nothing(tmp_path):
    async with ScriptedProvider(["hello"]) as provider:
        entry = provider.config("anthropic") | {"api_key": KEY, "headers": {"x-team": "team-secret-0123"}}
        config = {"providers": {"p": entry, "q": provider.config()}, "models": {"best": ["p/claude-opus-5-6", "q/m"]}}
        (tmp_path / "seamreach.yaml").write_text(json.dumps(config))
        ask = ("ask", "-m", "best", "--temperature", "0.5", "hi")
        shown = await seamreach(*ask, "--explain", cwd=tmp_path)
        first, second = json.loads((await seamreach(*ask, "--explain", "--json", cwd=tmp_path)).out)
        assert not provider.requests
        await seamreach(*ask, cwd=tmp_path)
    assert first["body"] == provider.requests[0].body
    assert second["body"]["temperature"] == 0.5
    assert "route: p/claude-opus-5-6, then q/m" in shown.out
    assert "note: temperature was dropped" in shown.out
    assert KEY not in shown.out
    assert "team-secret" not in shown.out


async def test_it_needs_no_key_and_hides_one_that_is_pasted_into_the_prompt(tmp_path):
    ask = ("ask", "-m", "openai/gpt-6-luna", "--explain", f"is {KEY} safe?")
    without = await seamreach(*ask, cwd=tmp_path)
    assert (without.code, "key: none is set" in without.out) == (0, True)
    assert KEY not in (await seamreach(*ask, cwd=tmp_path, env={"OPENAI_API_KEY": KEY})).out
