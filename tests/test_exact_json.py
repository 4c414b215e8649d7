import copy
import pickle
import random
from dataclasses import dataclass
from decimal import Decimal

import msgspec
import pytest

from seamreach.core import exact_json
from seamreach.core.json_schema import Validator


def test_any_number_keeps_its_value():
    rng = random.Random(7)
    for _ in range(2000):
        whole, fraction = (rng.randrange(10 ** rng.randint(1, 25)) for _ in range(2))
        text = f"{rng.choice(['', '-'])}{whole}{rng.choice(['', f'.{fraction}'])}{rng.choice(['', 'e-320', 'E+40'])}"
        number = exact_json.decode(text)
        assert Decimal(str(number)) == Decimal(exact_json.encode(number).decode()) == Decimal(text)


@pytest.mark.parametrize("text", ["0.1", "19.90", "1e3", "-0.0"])
def test_a_number_that_a_float_holds_is_a_plain_float(text):
    assert repr(exact_json.decode(text)) == repr(float(text))
    assert not exact_json.holds_exact([exact_json.decode(text)])


def test_a_longer_number_survives_copies_and_differs_from_its_neighbour():
    number, neighbour = exact_json.decode("[1.00000000000000000001, 1.00000000000000000002]")
    assert str(copy.deepcopy(number)) == str(pickle.loads(pickle.dumps(number))) == "1.00000000000000000001"
    assert number == Decimal("1.00000000000000000001")
    assert number != neighbour


@pytest.mark.parametrize("text", ["1e999", "1e-999999999", "1e99999999999999999999999", "0." + "1" * 5000], ids=len)
def test_a_number_that_is_costly_to_expand_is_refused(text):
    with pytest.raises(msgspec.ValidationError, match="out of range"):
        exact_json.decode(text)


@dataclass
class Reading:
    value: float


@pytest.mark.parametrize("value", [float("nan"), {"a": [float("inf")]}, (Reading(float("-inf")),), Decimal("NaN")])
def test_nan_and_infinity_are_refused(value):
    with pytest.raises(ValueError, match=r"(?i)nan|inf"):
        exact_json.encode_input(value)


@pytest.mark.parametrize(
    ("schema", "valid", "invalid"),
    [
        ('{"maximum": 100}', "99.999999999999999999", "100.000000000000000001"),
        ('{"maximum": 99999999999999.99}', "99999999999999.99", "99999999999999.991"),
        ('{"type": "integer"}', "9007199254740993.0", "1.00000000000000000001"),
        ('{"multipleOf": 0.01}', "99999999999999.99", "99999999999999.991"),
        ('{"enum": [99999999999999.99]}', "99999999999999.99", "99999999999999.98"),
        ('{"items": {"not": {"type": "number"}}}', '["a"]', "[99999999999999.99]"),
    ],
)
def test_a_schema_judges_the_exact_value(schema, valid, invalid):
    problems = Validator(exact_json.decode(schema)).problems
    assert problems(exact_json.decode(valid)) == []
    [problem] = problems(exact_json.decode(invalid))
    assert invalid.strip("[]") in problem
