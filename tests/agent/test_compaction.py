import pytest

from seamreach import Message, ModelError, Usage
from seamreach.llm.request import estimate_tokens
from seamreach.testing import Call, Fail, Say

WINDOW = 2000
CHAT = [make(f"Fact {n}. " + "word " * 150) for n in range(40) for make in (Message.user, Message.assistant)]
known_or_not = pytest.mark.parametrize("window", [WINDOW, None])


class SmallModel:
    """Counts half as many tokens again as the estimate, and reads `pages` pages before it answers."""

    def __init__(self, pages=0):
        self.pages, self.overflows, self.billed = pages, 0, 0

    def __call__(self, request):
        if (tokens := estimate_tokens(request) * 3 // 2) > WINDOW:
            self.overflows += 1
            return Fail("context_overflow")
        self.billed += tokens
        if "<record>" in request.messages[0].text:
            return Say("Facts were given.", usage=Usage(tokens, 4))
        self.pages -= 1
        return Say("Done.", calls=[Call("page")] * 2 if self.pages >= 0 else [], usage=Usage(tokens, 4))


@known_or_not
async def test_a_long_run_is_trimmed_and_summarised_and_the_log_keeps_it_all(scripted, tmp_path, window):
    def page():
        return "line " * 200

    model = SmallModel(pages=15)
    agent, provider = await scripted(model, tools=[page], sessions=tmp_path, context_window=window)
    events = [event async for event in agent.stream("Read on.", session="s")]

    assert (events[-1].text, events[-1].usage.input_tokens) == ("Done.", model.billed)
    methods = [event.method for event in events if event.type == "compacted"]
    assert (methods[0], "summary" in methods, model.overflows == 0) == ("trim", True, window is not None)
    assert not any("tool" in notice for event in events if event.type == "finish" for notice in event.notices)
    assert "Read on." in str(provider.requests[-1].body)
    assert [each.content[0].text for each in await agent.history("s") if each.role == "tool"] == [page()] * 30
    assert (await agent.run(session="s")).messages == events[-1].messages


@known_or_not
async def test_a_history_of_many_windows_is_summarised_in_parts(scripted, window):
    agent, provider = await scripted(SmallModel(), context_window=window)
    assert (await agent.run("And now?", messages=CHAT)).text == "Done."
    asked = "".join(each.request.messages[0].text for each in provider.requests if len(each.request.messages) == 1)
    assert all(f"Fact {n}." in asked for n in range(25))


@known_or_not
async def test_one_message_that_is_too_large_is_an_error_and_the_session_recovers(scripted, tmp_path, window):
    agent, provider = await scripted(SmallModel(), sessions=tmp_path, context_window=window)
    with pytest.raises(ModelError, match=r"context_overflow.*Shorten them"):
        await agent.run("word " * 5000, session="s")
    assert len(provider.requests) == 1
    assert (await agent.run("Never mind.", session="s")).text == "Done."


async def test_a_result_larger_than_the_window_is_cut_and_says_so(scripted):
    def page():
        return "line " * 20_000

    agent, _ = await scripted(SmallModel(pages=1), tools=[page], context_window=WINDOW)
    assert "characters were cut" in (await agent.run("Read.")).messages[2].content[0].text


async def test_a_limit_reached_with_nothing_written_is_an_overflow(scripted):
    def model(request):
        is_full = estimate_tokens(request) > WINDOW and "<record>" not in request.messages[0].text
        return Say(reason="length", usage=Usage(WINDOW, 0)) if is_full else "Done."

    agent, _ = await scripted(model)
    result = await agent.run("And now?", messages=CHAT[:12])
    assert (result.text, result.steps) == ("Done.", 1)
