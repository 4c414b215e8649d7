import asyncio
import json
import shlex
import signal
from subprocess import PIPE

import pytest

from seamreach.testing import Fail, Say, ScriptedProvider
from tests.support.cli import COMMAND, seamreach, start


def configure(folder, provider, protocol="openai-chat"):
    config = {"providers": {"test": provider.config(protocol)}, "router": {"default": "test/model"}}
    (folder / "seamreach.yaml").write_text(json.dumps(config))


@pytest.mark.parametrize("protocol", ["openai-chat", "anthropic"])
async def test_only_the_answer_goes_to_stdout_and_it_stays_text(tmp_path, protocol):
    async with ScriptedProvider([Say("[bold]你好\n\tx \x1b[2J", thinking="Hmm.")]) as provider:
        configure(tmp_path, provider, protocol)
        outcome = await seamreach("ask", "Say", "hi", "--system", "Be brief.", "--max-tokens", 99, cwd=tmp_path)

    assert (outcome.code, outcome.out) == (0, "[bold]你好\n\tx \\u001b[2J\n")
    assert outcome.err.startswith("Hmm.\ntest/model · ")
    sent = provider.requests[0].request
    assert (sent.messages[0].text, sent.system, sent.max_tokens) == ("Say hi", "Be brief.", 99)


async def test_the_prompt_can_be_piped_in_and_the_reply_printed_as_json(tmp_path):
    async with ScriptedProvider(["Fine."]) as provider:
        configure(tmp_path, provider)
        outcome = await seamreach("ask", "--json", cwd=tmp_path, stdin="\ufeffCafé?\r\n".encode(), cold=True)

    reply = json.loads(outcome.out)
    assert (reply["text"], reply["finish"]["reason"], outcome.err) == ("Fine.", "stop", "")
    assert provider.requests[0].request.messages[0].text == "Café?"


@pytest.mark.parametrize(
    ("turn", "cause"),
    [(Say("Half", reason="length"), "--max-tokens"), (Fail("server", "broke", after="Half"), "broke")],
)
async def test_an_unfinished_answer_fails_the_command(tmp_path, turn, cause):
    async with ScriptedProvider([turn]) as provider:
        configure(tmp_path, provider)
        outcome = await seamreach("ask", "Hi", cwd=tmp_path)

    outcome.assert_refused(cause)
    assert outcome.out == "Half\n"


@pytest.mark.parametrize(
    ("words", "sent"), [(["Review", "this:"], "Review this:\n\ndiff"), (["-", "Why?"], "diff\n\nWhy?")]
)
async def test_piped_input_joins_the_prompt(tmp_path, words, sent):
    async with ScriptedProvider(["Fine."]) as provider:
        configure(tmp_path, provider)
        await seamreach("ask", *words, cwd=tmp_path, stdin=b"diff")
    assert provider.requests[0].request.messages[0].text == sent


async def test_a_closed_pipe_ends_it_quietly(tmp_path):
    async with ScriptedProvider([Say("word " * 5000, pace_s=0.02)]) as provider:
        configure(tmp_path, provider)
        pipeline = f"{shlex.join(COMMAND)} ask Hi </dev/null | head -c 4"
        shell = await asyncio.create_subprocess_shell(pipeline, cwd=tmp_path, stdout=PIPE, stderr=PIPE)
        assert await shell.communicate() == (b"word", b"")


async def test_ctrl_c_ends_it_quietly(tmp_path):
    async with ScriptedProvider([Say("word " * 5000, pace_s=0.02)]) as provider:
        configure(tmp_path, provider)
        process = await start("ask", "Hi", cwd=tmp_path)
        process.stdin.close()
        await process.stdout.readexactly(4)
        process.send_signal(signal.SIGINT)
        _, err = await process.communicate()
    assert (process.returncode, err) == (130, b"")
