from __future__ import annotations

import sqlite3
import threading
from dataclasses import dataclass
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Literal

import pydantic
import pytest

from seamreach import Agent, Image, Seam, SeamreachError

if TYPE_CHECKING:
    from decimal import Decimal


@dataclass
class Parcel:
    kg: float


class Address(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=2)

    @pydantic.field_validator("city")
    @classmethod
    def on_land(cls, city):
        if city == "Atlantis":
            raise ValueError("no road leads there")
        return city


async def ship(to: Address, parcels: list[Parcel], deps: Decimal, speed: Literal["slow", "fast"] = "slow") -> Address:
    """Send parcels.

    Args:
        to: Where they go,
            by road.
        speed (str): How soon.
    """
    deps.append((to, parcels, speed))
    return to


def weekday(day: date, /, *, skip: list[int] = [6]):  # noqa: B006
    """Name a day.

    :param day: Any date.
    """
    return f"{day:%A} {skip} {threading.current_thread() is threading.main_thread()}"


def explode():
    raise KeyError("stock")


def unwritable():
    return object()


def photo():
    return Image.from_bytes(b"png", "image/png")


async def test_signature_and_docstring_make_the_schema_and_arguments_arrive_typed(call):
    outcome, tool = await call(ship, "ship", {"to": {"city": "Oslo"}, "parcels": [{"kg": 2}]}, deps=(shipped := []))

    assert shipped == [(Address(city="Oslo"), [Parcel(2.0)], "slow")]
    assert (outcome.text, outcome.is_error) == ('{"city":"Oslo"}', False)
    assert (tool.description, tool.parameters["required"]) == ("Send parcels.", ["to", "parcels"])
    properties = tool.parameters["properties"]
    assert list(properties) == ["to", "parcels", "speed"]
    assert properties["to"]["description"] == "Where they go, by road."
    assert (properties["speed"]["description"], properties["speed"]["default"]) == ("How soon.", "slow")


async def test_a_plain_function_runs_off_the_event_loop_with_its_own_defaults(call):
    outcome, tool = await call(weekday, "weekday", {"day": "2024-01-01"})
    assert outcome.text == "Monday [6] False"
    assert (tool.description, tool.parameters["properties"]["day"]["description"]) == ("Name a day.", "Any date.")


@pytest.mark.parametrize(
    "docstring",
    [
        "Add.\nArgs:\n    a: One,\n\n        or more.\n\n    b (int): Two.\n\nReturns:\n    The sum.",
        "Add.\n\nParameters\n----------\na : int\n    One,\n\n    or more.\nb\n    Two.\n\nNotes\n-----\nThe sum.",
        "Add.\n\n:param a: One,\n\n    or more.\n:param int b: Two.\n:returns: The sum.",
    ],
)
async def test_each_docstring_style_describes_the_parameters_and_keeps_the_rest(call, docstring):
    def add(a: int, b: int): ...

    add.__doc__ = docstring
    _, tool = await call(add, "add", {"a": 1, "b": 2})
    assert [each["description"] for each in tool.parameters["properties"].values()] == ["One, or more.", "Two."]
    assert tool.description.startswith("Add.")
    assert (tool.description.endswith("The sum."), "Two." in tool.description) == (True, False)


async def test_what_a_partial_has_bound_is_hidden_and_cannot_be_overridden(call):
    bound = partial(weekday, skip=[1])
    outcome, tool = await call(bound, "weekday", {"day": "2024-01-01"})
    assert (outcome.text, list(tool.parameters["properties"])) == ("Monday [1] False", ["day"])
    assert (await call(bound, "weekday", {"day": "2024-01-01", "skip": []}))[0].code == "invalid_arguments"


async def test_methods_and_callable_objects_are_tools(call):
    class Stock:
        def level(self, parcel: Parcel):
            return parcel.kg

        async def __call__(self, parcel: Parcel):
            return -parcel.kg

    assert (await call(Stock().level, "level", {"parcel": {"kg": 1.5}}))[0].text == "1.5"
    assert (await call(Stock(), "Stock", {"parcel": {"kg": 1.5}}))[0].text == "-1.5"


async def test_a_tool_can_return_an_image(call):
    assert (await call(photo, "photo", {}))[0].content == [photo()]


@pytest.mark.parametrize(
    ("name", "arguments", "code", "hint"),
    [
        ("ship", '{"to": ', "invalid_arguments", "not valid JSON"),
        ("ship", "[1]", "invalid_arguments", "one JSON object"),
        ("ship", {"parcels": []}, "invalid_arguments", '"to" is a required'),
        ("ship", {"to": {"city": "Oslo"}, "parcels": [{"kg": "heavy"}]}, "invalid_arguments", "parcels.0.kg"),
        ("ship", {"to": {"city": "Atlantis"}, "parcels": []}, "invalid_arguments", "no road leads there"),
        ("ship", {"to": {"city": "Oslo"}, "parcels": [], "deps": []}, "invalid_arguments", "deps"),
        ("shipp", {}, "unknown_tool", 'Did you mean "ship"'),
    ],
)
async def test_a_bad_call_does_not_run_and_the_model_is_told_why(call, name, arguments, code, hint):
    outcome, _ = await call(ship, name, arguments, deps=(shipped := []))
    assert (outcome.is_error, outcome.code, shipped) == (True, code, [])
    assert hint in outcome.text


@pytest.mark.parametrize(("function", "told"), [(explode, "KeyError: 'stock'"), (unwritable, "ran, but")])
async def test_a_tool_that_fails_gives_an_error_result(call, function, told):
    outcome, _ = await call(function, function.__name__, {})
    assert (outcome.is_error, outcome.code) == (True, "tool_failed")
    assert told in outcome.text


def query(database: sqlite3.Connection): ...
def anything(**options): ...
def price(amount: Decimal): ...


@pytest.mark.parametrize(
    ("tools", "advice"),
    [
        ([explode, explode], 'two tools are named "explode"'),
        ([lambda: 1], "Name the function"),
        (["explode"], "must be a function"),
        ([query], "a parameter named `deps`"),
        ([anything], "Give each parameter a name"),
        ([price], "import that type"),
    ],
)
def test_a_function_that_cannot_be_a_tool_is_refused_with_the_fix(tools, advice):
    with pytest.raises(SeamreachError, match=advice):
        Agent(Seam(), tools=tools)
