import json
from dataclasses import dataclass
from enum import Enum

import msgspec
import pydantic
import pytest

from seamreach import OutputError, Tool
from seamreach.core.json_schema import Validator
from tests.llm.requests.routes import prepared
from tests.llm.requests.wire import MODELS, check


class Colour(Enum):
    RED = "red"
    BLUE = "blue"


class Line(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    colour: Colour = Colour.RED


class Order(pydantic.BaseModel):
    lines: list[Line]


class Thread(pydantic.BaseModel):
    replies: list["Thread"]


@dataclass
class Parcel:
    order: Order
    note: str | None = None


class Tree(msgspec.Struct):
    branches: list["Tree"]


LINE = {"count": 2, "colour": "blue"}
ORDER = Order(lines=[Line(**LINE)])
NESTED_LISTS = {"type": "array", "items": {"$ref": "#"}}
CASES = [
    ({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}, {"n": 1}, {"n": 1}),
    (NESTED_LISTS, {"value": [[], [[]]]}, [[], [[]]]),
    (Order, {"lines": [LINE]}, ORDER),
    (Thread, {"replies": [{"replies": []}]}, Thread(replies=[Thread(replies=[])])),
    (Parcel, {"order": {"lines": [LINE]}, "note": None}, Parcel(ORDER)),
    (Tree, {"branches": [{"branches": []}]}, Tree([Tree([])])),
    (list[Line], {"value": [LINE]}, ORDER.lines),
    (list[Tree], {"value": [{"branches": []}]}, [Tree([])]),
    (Colour, {"value": "red"}, Colour.RED),
    (dict[str, int], {"a": 1}, {"a": 1}),
]


def sent_schema(body):
    match body:
        case {"response_format": {"json_schema": {"schema": schema}}} | {"text": {"format": {"schema": schema}}}:
            return schema
        case {"output_config": {"format": {"schema": schema}}} | {"generationConfig": {"responseJsonSchema": schema}}:
            return schema
        case {"outputConfig": {"textFormat": {"structure": {"jsonSchema": {"schema": text}}}}}:
            return json.loads(text)
    return json.loads(body["system"][0]["text"].partition("\n")[2])


@pytest.mark.parametrize("protocol", MODELS)
async def test_an_answer_that_follows_the_sent_schema_becomes_the_callers_type(wire, protocol):
    for output, written, expected in CASES:
        reply, body = await wire.ask(protocol, output=output, says=json.dumps(written))
        check(protocol, body)
        schema = sent_schema(body)
        assert schema["type"] == "object"
        assert Validator(schema).problems(written) == []
        assert reply.output == expected


@pytest.mark.parametrize("says", ['{"lines": [{"count": 0}]}', '{"lines":', "Sorry."])
async def test_a_constraint_that_could_not_be_sent_is_still_checked(wire, says):
    reply, _ = await wire.ask("anthropic", output=Order, says=says)
    assert reply.finish.notices == ['the schema keyword "exclusiveMinimum" was moved into a description']
    with pytest.raises(OutputError, match="does not follow the schema"):
        _ = reply.output


async def test_an_answer_in_a_code_fence_is_read(wire):
    reply, _ = await wire.ask("gemini", output=Tree, says='```JSON\r\n{"branches": []}\r\n```')
    assert reply.output == Tree([])


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}


def test_strict_mode_is_asked_for_only_where_it_is_taken():
    def strict(model, output):
        body = json.loads(prepared(model, output=output)[0].body)
        return (body["text"]["format"] if "text" in body else body["response_format"]["json_schema"]).get("strict")

    deep = {"type": "string"}
    for _ in range(10):
        deep = record(inner=deep)
    assert [strict("openai/m", output) for output in (Parcel, deep, record(inner=deep))] == [True, True, False]
    assert strict("vllm/m", Parcel) is None


def test_an_enum_is_sent_with_its_type():
    schema = sent_schema(json.loads(prepared("openai/m", output=Colour)[0].body))
    assert schema["properties"]["value"]["type"] == "string"


def test_a_schema_past_claudes_limits_becomes_an_instruction():
    wide = record(**{f"p{n}": {"type": "string"} for n in range(25)}) | {"required": []}
    assert b"output_config" in prepared("anthropic/claude-opus-5-6", output=wide)[0].body
    assert "as an instruction" in prepared("anthropic/claude-opus-5-5", output=wide)[0].notices[0]


def test_an_extended_schema_loses_no_property():
    extended = record(own={"type": "string"}) | {"allOf": [record(inherited={"type": "string"})]}
    assert b"inherited" in prepared("google/m", output=extended)[0].body


def test_gemini_gets_only_the_schema_keywords_that_it_is_known_to_take():
    odd = {"type": "array", "uniqueItems": True, "x-order": 1}
    parameters = record(tags=odd, kind={"const": "a"}, uniqueItems={"type": "number", "exclusiveMinimum": 0})
    draft, _ = prepared("google/m", tools=[Tool("t", "", parameters)])
    assert json.loads(draft.body)["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"]["properties"] == {
        "tags": {"type": "array", "items": {}, "description": '{"uniqueItems":true,"x-order":1}'},
        "kind": {"type": "string", "enum": ["a"]},
        "uniqueItems": {"type": "number", "description": '{"exclusiveMinimum":0}'},
    }
    assert len(draft.notices) == 3
