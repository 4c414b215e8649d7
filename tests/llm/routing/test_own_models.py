"""A program's own model gets the care that a built-in provider gets."""

import pytest

from seamreach import (
    Agent,
    BlockDelta,
    BlockEnd,
    BlockStart,
    ChatRequest,
    Failure,
    FileSessions,
    Finish,
    Message,
    ModelError,
    Opaque,
    Seam,
    Text,
    Thinking,
    ToolCall,
    Usage,
    from_json,
    to_json,
)
from seamreach.llm.messages import ReplayState
from seamreach.testing import ConformanceError, Say, ScriptedProvider, check_model

STATES = [{"message_id": "m1"}, "m1", ["m1"], {"issuer": "x", "turn": 3}, ReplayState("acme", turn={"id": "m1"})]


class Own:
    """Gives its blocks and then its ending in the first answer, and plain text after a tool's result."""

    def __init__(self, *blocks, usage=None, reason="stop", **finish):
        self.blocks, self.requests = blocks or [Text("Hi.")], []
        self.ending = [*filter(None, [usage]), Finish(reason, **finish)]

    async def stream(self, request):
        self.requests.append(request)
        for index, block in enumerate([Text("Done.")] if request.messages[-1].role == "tool" else self.blocks):
            yield BlockStart(index, block.type, getattr(block, "id", None), getattr(block, "name", None))
            yield BlockDelta(index, getattr(block, "text", getattr(block, "arguments", "")))
            yield BlockEnd(index, block)
        for chunk in self.ending:
            yield chunk


@pytest.mark.parametrize("state", STATES)
async def test_its_replay_state_is_stored_and_comes_back_to_it_alone(tmp_path, state):
    mine, other = Own(Thinking("mine"), Text("Hi."), replay_state=state, usage=Usage(2.5, 1)), Own()
    async with Seam({}, models={"mine": mine, "other": other}) as seam:
        for model in ("mine", "mine", "other"):
            await Agent(seam, model=model, sessions=tmp_path).run("Go on.", session="s")
    returned, foreign = mine.requests[1].messages[1], other.requests[0].messages[1]
    assert (returned.replay_state, returned.thinking) == (state, "mine")
    assert foreign == Message.assistant("Hi.")


@pytest.mark.parametrize("state", STATES[:-1])
async def test_a_log_that_holds_a_plain_state_opens(tmp_path, state):
    question = {"role": "user", "content": [{"type": "text", "text": "One."}]}
    answer = {"role": "assistant", "content": [{"type": "text", "text": "Hi."}], "replay_state": state}
    log = [
        {"type": "session", "version": 1, "name": "s"},
        {"type": "run", "id": "r1", "messages": [question], "trace_id": "t1"},
        {"type": "turn", "reason": "stop", "message": answer, "model": "mine"},
    ]
    await FileSessions(tmp_path).append("s", log, expected_position=0)
    mine = Own()
    await Agent(Seam({}, models={"mine": mine}), model="mine", sessions=tmp_path).run("Two.", session="s")
    assert mine.requests[0].messages[1].replay_state == state
    assert from_json(to_json([answer]), list[Message])[0].text == "Hi."


@pytest.mark.parametrize("reported", ["mine", "acme-1", None])
@pytest.mark.parametrize("state", [None, ReplayState("me@acme", turn={"cursor": 7})])
async def test_an_older_log_gives_it_its_own_reasoning(tmp_path, state, reported):
    answer = Message("assistant", [Thinking("my plan"), Text("Hi.")], state)
    log = [
        {"type": "session", "version": 1, "name": "s"},
        {"type": "run", "id": "r1", "messages": [Message.user("One.")], "trace_id": "t1"},
        {"type": "turn", "reason": "stop", "message": answer, "model": reported},
    ]
    await FileSessions(tmp_path).append("s", from_json(to_json(log), list), expected_position=0)
    models = {"mine": Own(), "other": Own()}
    for name in models:
        await Agent(Seam({}, models=models), model=name, sessions=tmp_path).run("Two.", session="s")
    assert models["mine"].requests[0].messages[1] == answer
    if reported == "mine":
        assert models["other"].requests[0].messages[1] == Message.assistant("Hi.")


@pytest.mark.parametrize("name", [None, "large"])
async def test_it_gets_the_same_care_when_an_agent_takes_it_without_a_seam(tmp_path, name):
    mine = Own(Thinking("mine"), Text("Hi."), replay_state={"cursor": 7})
    signed = ReplayState("anthropic/claude@0123abcd", [{"signature": "SIG"}, None])
    history = [Message.user("Hi"), Message("assistant", [Thinking("theirs"), Text("Hello.")], signed)]
    agent = Agent(mine, model=name, sessions=tmp_path)
    await agent.run("One.", messages=history, session="s")
    await agent.run("Two.", session="s")
    _, foreign, _, returned, _ = mine.requests[1].messages
    assert (foreign, mine.requests[1].model) == (Message.assistant("Hello."), name)
    assert (returned.replay_state, returned.thinking) == ({"cursor": 7}, "mine")


@pytest.mark.parametrize("state", [{"sig": b"\x01"}, {0: "sig"}, (1, 2), float("nan")])
async def test_state_that_would_come_back_changed_is_refused(state):
    for model in (Own(replay_state=state), Own(Opaque({"state": state}))):
        with pytest.raises(ModelError, match=r"protocol: mine: its .* changes when it is stored as JSON"):
            await Seam({}, models={"mine": model}).complete("hi", model="mine")


async def test_reasoning_crosses_to_no_provider_and_from_none():
    async with ScriptedProvider([Say("Hello.", thinking="theirs"), "Fine."]) as provider:
        mine, history = Own(), [Message.user("Hi")]
        seam = Seam({"providers": {"p": provider.config("anthropic")}}, models={"mine": mine})
        first = await seam.complete(history, model="p/claude-x")
        issuer = first.message.replay_state.issuer
        mine.__init__(Thinking("mine"), Text("Hi."), replay_state=ReplayState(issuer, [{"signature": "forged"}, None]))
        second = await seam.complete([*history, first.message, Message.user("And?")], model="mine")
        await seam.complete([*history, second.message, Message.user("And?")], model="p/claude-x")
    assert mine.requests[0].messages[1] == Message.assistant("Hello.")
    assert second.finish.notices == ["reasoning and replay state from p/claude-x were dropped"]
    assert provider.requests[1].request.messages[1] == Message.assistant("Hi.")


async def test_its_history_is_repaired_and_keeps_its_form():
    calls = Message.assistant(ToolCall("a.1", "crm.read", "{}"), ToolCall("a.2", "crm.read", "{}"))
    sound = [Message.system("Be brief."), Message.user("Hi"), calls, Message.tool_result("a.1", "one")]
    mine = Own()
    await Seam({}, models={"mine": mine}).complete([*sound, Message.tool_result("stray", "x")], model="mine")
    *same, missing = mine.requests[0].messages
    assert (same, missing.content[0].call_id, missing.content[0].is_error) == (sound, "a.2", True)


@pytest.mark.parametrize(("arguments", "has_seam"), [("{}", True), ("", True), ("{}", False)])
async def test_a_call_that_ends_in_stop_is_run(arguments, has_seam):
    ran, mine = [], Own(ToolCall("c1", "save", arguments))

    def save() -> None:
        """Saves it."""
        ran.append(True)

    result = await Agent(Seam({}, models={"mine": mine}) if has_seam else mine, model="mine", tools=[save]).run("Go.")
    assert (ran, result.text) == ([True], "Done.")


@pytest.mark.parametrize("model", [Own(replay_state=object()), Own(Opaque(["not a map"])), Own(notices="a word")])
async def test_what_no_log_could_hold_is_refused_and_found_by_the_check(model):
    with pytest.raises(ModelError, match=r"protocol: mine: its .* cannot be stored as JSON"):
        await Seam({}, models={"mine": model}).complete("hi", model="mine")
    with pytest.raises(ConformanceError, match="cannot be stored as JSON"):
        await check_model(model, request=ChatRequest("hi"))


@pytest.mark.parametrize(
    ("model", "words"),
    [(Own(replay_state={1: (2,)}), "changes when it is stored"), (Own(*[ToolCall("c", "t", "{}")] * 2), "same id")],
)
async def test_the_check_finds_what_the_seam_cannot_mend(model, words):
    with pytest.raises(ConformanceError, match=words):
        await check_model(model, request=ChatRequest("hi"))


async def test_its_failure_shows_no_key():
    mine = Own(reason="error", failure=Failure("auth", "the key sk-own-0123456789abcdef is wrong"))
    with pytest.raises(ModelError, match=r"the key \[redacted\] is wrong"):
        await Seam({}, models={"mine": mine}).complete("hi", model="mine", api_key="sk-own-0123456789abcdef")
