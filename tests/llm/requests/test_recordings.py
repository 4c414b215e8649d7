"""Compares our requests with ones that providers accepted. RECORDINGS names the folder that holds them."""

import json
import os
import re
from collections import defaultdict
from pathlib import Path

import pytest

from seamreach import Message, Tool
from seamreach.llm.presets import PRESETS
from tests.llm.requests.wire import MODELS, WEATHER, turns
from tests.support.downstream import Answer

FOLDER = os.environ.get("RECORDINGS")
pytestmark = pytest.mark.skipif(not FOLDER, reason="RECORDINGS is not set")
FREE_FORM = {"args", "response", "parameters", "input_schema", "parametersJsonSchema", "json", "schema"}
DIFFERENCES = {
    r"cache_control|cachePoint": "each client chooses where to put markers",
    r"<(tool|tool_result)>\.content": "a result is text, or a list of text parts",
    r"<assistant>\.content: str": "beside calls we send empty text, where some clients send none",
    r"tool_calls\[\]<function>\.index": "a field of the stream, which some clients echo",
    r"<assistant>\.reasoning(_details|:)|<web_search_\w+>\.(caller|action)": "we echo all that the provider sent",
    r"<(assistant|reasoning|function_call)>\.(id|status|type):|function(Call|Response)<>\.id": "optional item ids",
    r"\.tool_stream:|\.parametersJsonSchema": "documented, but in no accepted first request",
}


def unexplained(paths):
    return sorted(path for path in paths if not any(re.search(known, path) for known in DIFFERENCES))


def recorded(pattern):
    return sorted(Path(FOLDER).glob(pattern)) if FOLDER else []


def read(file):
    return json.loads(file.read_text(encoding="utf-8"))


def shape(value, path=""):
    """Each path, with the type at its end. A block's `type` is part of the path."""
    if isinstance(value, list):
        return {found for member in value for found in shape(member, f"{path}[]")}
    if not isinstance(value, dict):
        return {f"{path}: {type(value).__name__.replace('int', 'float')}"}
    path += f"<{value.get('role') or value.get('type') or ''}>"
    opaque = FREE_FORM | ({"input"} if path != "<>" else set())
    return {
        found
        for key, member in value.items()
        for found in ({f"{path}.{key}"} if key in opaque else shape(member, f"{path}.{key}"))
    }


def provider(wire, case):
    vendor = case["vendor"] if case["vendor"] in PRESETS else None
    seam = wire.open({"p": {"vendor": vendor, "protocol": case["protocol"], "project": "acme"}})
    return {"seam": seam, "model": f"p/{case['model'] or 'm'}"}


@pytest.mark.parametrize("folder", [file.parent for file in recorded("*/*/next_request.json")], ids=lambda f: f.name)
async def test_a_second_turn_has_the_shape_that_the_provider_accepted(wire, folder):
    case, accepted = read(folder / "case.json"), read(folder / "next_request.json")
    via = provider(wire, case)
    tools = [Tool(name) for name in dict.fromkeys(call["name"] for call in case["expect"]["tool_calls"])]
    wire.server.script(Answer((folder / "response.body").read_bytes()))
    reply = await via["seam"].complete("Hello.", model=via["model"], tools=tools)
    after = [Message.tool_result(call.id, "Done.") for call in reply.tool_calls] or [Message.user("More.")]
    _, body = await wire.ask(case["protocol"], [Message.user("Hello."), reply.message, *after], tools=tools, **via)

    assert all(json.dumps(state) in json.dumps(body) for state in case["expect"]["replay"])
    asked_before = len(turns(read(folder / "request.json")))
    assert unexplained(shape(turns(body)[1:]) - shape(turns(accepted))) == []
    assert unexplained(shape(turns(accepted)[asked_before:]) - shape(turns(body))) == []


@pytest.mark.parametrize("protocol", MODELS)
async def test_a_first_request_has_only_what_the_provider_has_accepted(wire, protocol):
    by_vendor = defaultdict(list)
    for file in recorded(f"{protocol}/*/request.json"):
        if (case := read(file.with_name("case.json")))["status"] == 200:
            by_vendor[case["vendor"]].append((case, read(file)))
    accepted = {path for cases in by_vendor.values() for _, body in cases for path in shape(body)}
    assert accepted
    for vendor in by_vendor.keys() & {*PRESETS, "aws"}:
        via = provider(wire, by_vendor[vendor][0][0])
        _, body = await wire.ask(
            protocol, system="Be brief.", tools=[WEATHER], tool_choice="auto", max_tokens=99, **via
        )
        assert unexplained(shape(body) - accepted) == [], vendor
