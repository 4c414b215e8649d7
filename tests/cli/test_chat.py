import json
import signal

from seamreach.testing import Call, Say, ScriptedProvider
from tests.support.cli import seamreach, start

OPTIONS = ("chat", "-c", "seamreach.yaml", "-c", "models.yaml", "--model", "test/one")


async def configure(folder, provider):
    await seamreach("init", cwd=folder)
    (folder / "models.yaml").write_text(json.dumps({"providers": {"test": provider.config()}}))


async def test_a_chat_uses_actions_switches_model_and_resumes(tmp_path):
    script = [Say(thinking="Hmm.", calls=[Call("notes_add", {"text": "milk"})]), "Kept\x1b.", "Yes.", "Milk."]
    async with ScriptedProvider(script) as provider:
        await configure(tmp_path, provider)
        options = (*OPTIONS, "--agent", "assistant", "--session", "Shopping")
        first = await seamreach(*options, cwd=tmp_path, stdin=b"Note milk.\n/model test/two\nSure?\n")
        second = await seamreach(*options, cwd=tmp_path, stdin=b"What was it?\n/modle\n")

    assert (first.code, first.out, second.out) == (0, "Kept\\u001b.\nYes.\n", "Milk.\n")
    assert all(part in first.err for part in ("Hmm.", "→ notes_add", "← notes_add", "tokens in"))
    second.assert_refused('Did you mean "/model"')
    assert [each.request.model for each in provider.requests] == ["one", "one", "two", "one"]
    assert len(provider.requests[-1].request.messages) == 7


async def test_ctrl_c_stops_the_turn_and_not_the_chat(tmp_path):
    async with ScriptedProvider([Say("word " * 5000, pace_s=0.02), "Still here."]) as provider:
        await configure(tmp_path, provider)
        process = await start(*OPTIONS, cwd=tmp_path)
        process.stdin.write(b"Talk.\n")
        await process.stdout.readuntil(b"word")
        process.send_signal(signal.SIGINT)
        out, err = await process.communicate(b"Hello?\n")

    assert (process.returncode, out.endswith(b"Still here.\n"), b"Stopped." in err) == (0, True, True)
