import asyncio
import os
import signal
import sys

import pytest

from seamreach.testing import Call, Say
from tests.agent import crashing
from tests.support.gateway import KEY

# The appends are: run, turn, call, result (the write), call, result (the function), turn.
SHORT = [("files", 4, "torn"), ("sql", 6, "before"), ("files", 2, "after")]
EVERY = [
    (kind, appends, moment)
    for kind, moments in {"files": ("before", "torn", "after"), "sql": ("before", "after")}.items()
    for appends in range(1, 8)
    for moment in moments
]
CASES = [case if case in SHORT else pytest.param(*case, marks=pytest.mark.drill) for case in EVERY]


def model(request):
    if len(request.messages) > 1:
        return "Done."
    return Say(thinking="Both.", calls=[Call("notes_add", {"text": "once"}), Call("stamp")])


@pytest.mark.parametrize(("kind", "appends", "moment"), CASES)
async def test_a_killed_run_resumes_and_repeats_nothing(
    scripted, reach, gateway_url, notes, tmp_path, kind, appends, moment
):
    store = crashing.open_store(kind, tmp_path)
    agent, provider = await scripted(model, protocol="anthropic", tools=[crashing.stamp], reach=reach, sessions=store)
    arguments = (crashing.__file__, kind, str(appends), moment, provider.url, gateway_url)
    env = os.environ | {"SEAMREACH_KEY": KEY}
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=tmp_path, env=env)
    assert await process.wait() == -signal.SIGKILL

    result = await agent.run("Go." if appends in (1, 4) else None, session="s-42", deps=tmp_path)

    assert (result.text, notes()) == ("Done.", ["once"])
    assert [each.role for each in await agent.history("s-42")] == ["user", "assistant", "tool", "tool", "assistant"]
    write, function = (message.content[0] for message in result.messages[2:4])
    logged = appends - (moment != "after")
    assert (write.is_error, "interrupted" in function.text) == (False, logged == 5)
    stamps = tmp_path / "stamps"
    assert (stamps.read_text() if stamps.exists() else "") == ("" if (appends, moment) == (5, "after") else "x")
    assert "scripted-signature" in str(provider.requests[-1].body)
    if kind == "sql":
        await store.aclose()
