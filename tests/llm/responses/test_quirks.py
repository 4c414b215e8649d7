"""Plays the model-written, model-labelled cases in `quirks/` through a real socket."""

import json
from pathlib import Path

import pytest

from seamreach.llm.presets import PRESETS
from tests.support.wire import END, head, piece, play

CASES = sorted(path.parent for path in Path(__file__).with_name("quirks").rglob("case.json"))


@pytest.mark.parametrize("folder", CASES, ids=lambda folder: f"{folder.parent.name}/{folder.name}")
async def test_a_quirk_is_read_as_labelled(folder):
    case, body = json.loads((folder / "case.json").read_bytes()), (folder / "response.body").read_bytes()
    vendor = {"vendor": case["vendor"]} if case["protocol"] == "openai-chat" and case["vendor"] in PRESETS else {}
    script = [head(case["status"], case["headers"]), *(piece(body[i : i + 37]) for i in range(0, len(body), 37)), END]
    reply, expect = await play(script, protocol=case["protocol"], **vendor), case["expect"]
    if "failure" in expect:
        assert reply.finish.failure.kind == expect["failure"]
        assert "retry_after_s" not in expect or reply.finish.failure.retry_after_ms / 1000 == expect["retry_after_s"]
        return
    assert (reply.text, reply.thinking, reply.finish.reason) == (expect["text"], expect["thinking"], expect["finish"])
    for call, wanted in zip(reply.message.tool_calls, expect["tool_calls"], strict=True):
        assert wanted == {"id": wanted["id"] and call.id, "name": call.name, "arguments": json.loads(call.arguments)}
    names = ("input", "output", "cache_read", "cache_write")
    assert expect["usage"] == (reply.usage and {name: getattr(reply.usage, f"{name}_tokens") or 0 for name in names})
