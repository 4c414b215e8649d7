import copy
import json

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seamreach import PartialCall, PartialCalls, Seam, Tool
from seamreach.testing import Call, Say, ScriptedProvider

SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "maxLength": 8},
        "mode": {"enum": ["create", "append"]},
        "count": {"type": "integer", "minimum": 10},
        "tags": {"type": "array", "items": {"type": "string"}, "maxItems": 2},
        "owner": {"anyOf": [{"$ref": "#/$defs/Owner"}, {"type": "null"}]},
        "either": {"anyOf": [{"type": "object", "required": ["path"]}, {"$ref": "#"}]},
        "text": {"type": "string"},
    },
    "additionalProperties": False,
    "$defs": {"Owner": {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}},
}
NAMES = st.sampled_from([*SCHEMA["properties"], "other"])
SCALARS = st.none() | st.booleans() | st.integers(0, 20) | st.floats(allow_nan=False, allow_infinity=False)
VALUES = st.recursive(
    SCALARS | st.text(max_size=10) | st.sampled_from(["create", "append"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=6,
)
seeded = settings(derandomize=True, max_examples=300, deadline=None, database=None)


def fed(text, schema=None, size=1, last=False):
    call = PartialCall("id", "tool", schema)
    for start in range(0, len(text), size):
        call.feed(text[start : start + size])
        assert isinstance(call.arguments, dict)
    call.feed("", last=last)
    return call


@pytest.mark.parametrize(
    ("text", "seen"),
    [
        ("", {}),
        ('{"pa', {}),
        ('{"path": "a/', {"path": "a/"}),
        ('{"path": "a\\', {"path": "a"}),
        ('{"path": "a\\ud83d', {"path": "a"}),
        ('{"path": "a\\ud83d\\ude00', {"path": "a😀"}),
        ('{"count": 12', {}),
        ('{"count": 12,', {"count": 12}),
        ('{"a": [{"b": [true, "x', {"a": [{"b": [True, "x"]}]}),
    ],
)
def test_the_view_holds_what_is_certain_so_far(text, seen):
    call = fed(text)
    assert (call.arguments, call.problem, call.complete) == (seen, None, False)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("[", "not a JSON object"),
        ('{"other"', "other: the schema allows nothing here"),
        ('{"path": [', "path: the schema allows no array"),
        ('{"path": "123456789', "path: it is longer than 8"),
        ('{"mode": "cx', 'mode: it is not one of "create", "append"'),
        ('{"count": 3,', "count: 3 is less than the minimum"),
        ('{"tags": ["a", "b", "', "tags.2: the schema allows nothing"),
        ('{"owner": "', "owner: the schema allows no string"),
        ('{"owner": {"count": "', "owner.count: the schema allows no string"),
        ('{"owner": {}', '"count" is a required property'),
        ('{"text": "a\\x', "an escape that JSON does not allow"),
        ('{"text": "a"} x', "out of place"),
    ],
)
def test_a_call_is_rejected_at_the_first_character_that_dooms_it(text, problem):
    assert fed(text[:-1], SCHEMA).problem is None
    assert problem in fed(text, SCHEMA).problem


@seeded
@given(st.dictionaries(NAMES, VALUES, max_size=2), st.integers(1, 7), st.booleans())
def test_it_agrees_with_a_whole_parse_and_validation(value, size, ascii_only):
    text = json.dumps(value, ensure_ascii=ascii_only, indent=1 if size % 2 else None)
    assert fed(text, size=size, last=True).arguments == value
    call = fed(text, SCHEMA, size, last=True)
    assert call.complete == (call.problem is None) == jsonschema_rs.is_valid(SCHEMA, value)


@seeded
@given(st.text('{}[]":,\\ua1 -e.tn', max_size=14))
def test_only_json_objects_complete(text):
    try:
        valid = isinstance(json.loads("{" + text), dict)
    except ValueError:
        valid = False
    assert fed("{" + text, last=True).complete == valid


async def test_a_stream_can_be_shown_live_and_given_up_early():
    tools = [Tool("write", parameters=SCHEMA)]
    calls = [Call("write", {"text": "one two three"}), Call("write", {"mode": "delete", "text": "word " * 200})]
    async with ScriptedProvider([Say(calls=calls)]) as provider, Seam({"providers": {"p": provider.config()}}) as seam:
        stream, partial, views = seam.stream("hi", model="p/m", tools=tools), PartialCalls(tools), []
        async for chunk in stream:
            if call := partial.feed(chunk):
                views.append(copy.deepcopy(call.arguments))
                if call.problem:
                    stream.abort()
    assert {"text": "one two"} in views
    assert views[-1] == {"mode": "delete"}
    assert (stream.reply.finish.reason, stream.reply.tool_calls) == ("abort", [])
