"""Reads and writes JSON without changing the value of any number."""

import math
from collections.abc import Callable
from decimal import Decimal
from typing import Any, TypeVar

import msgspec

T = TypeVar("T")

# A number such as 1e-999999999 is short to send, and costs gigabytes to whatever expands it.
MAX_EXPONENT = 400
MAX_DIGITS = 4_300  # as for Python's integers


class ExactFloat(float):
    """A JSON number with more digits than a float holds.

    Arithmetic treats it as the nearest float. `str()` gives every digit, so `Decimal(str(number))` is exact.
    """

    __slots__ = ("_text",)
    _text: str

    def __new__(cls, text: str) -> "ExactFloat":
        number = super().__new__(cls, text)
        number._text = text
        return number

    def __repr__(self) -> str:
        return self._text

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Decimal | ExactFloat):
            return Decimal(self._text) == Decimal(str(other))
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = float.__hash__

    def __reduce__(self) -> tuple[type["ExactFloat"], tuple[str]]:
        return ExactFloat, (self._text,)


def read_number(text: str) -> float:
    """A plain float where that has the same value as the text, and otherwise an `ExactFloat`."""
    number = float(text)
    if repr(number) == text:
        return number
    try:
        exact = Decimal(text) if len(text) <= MAX_DIGITS else None
    except ArithmeticError:
        exact = None
    if exact is None or not math.isfinite(number) or abs(exact.adjusted()) > MAX_EXPONENT:
        raise msgspec.ValidationError(f"the number {text[:40]} is out of range")
    return number if Decimal(repr(number)) == exact else ExactFloat(text)


def decoder(kind: type[T]) -> Callable[[bytes | str | msgspec.Raw], T]:
    """Decodes JSON as `kind`. The numbers in its untyped parts keep their digits."""
    return msgspec.json.Decoder(kind, float_hook=read_number).decode


def write_number(value: object) -> msgspec.Raw:
    """An `enc_hook` for msgspec, which does not know subclasses of float."""
    if not isinstance(value, float):
        raise TypeError(f"a {type(value).__name__} cannot be written as JSON")
    _refuse_non_finite(value)
    return msgspec.Raw(repr(value) if isinstance(value, ExactFloat) else float.__repr__(value))


decode: Callable[[bytes | str | msgspec.Raw], Any] = msgspec.json.Decoder(float_hook=read_number).decode
encode = msgspec.json.Encoder(enc_hook=write_number).encode
"""For values that came from `decode`. Use `encode_checked` for values that a program made."""
encode_sorted = msgspec.json.Encoder(enc_hook=write_number, order="sorted").encode


_encode_input = msgspec.json.Encoder(enc_hook=write_number, decimal_format="number").encode


def encode_input(value: object) -> bytes:
    """Writes the parameters that a program gives. A `Decimal` is a number here, where in a result it is a string."""
    return encode_checked(value, _encode_input)


def holds_exact(value: object) -> bool:
    """Whether a value that came from `decode` holds an `ExactFloat`, which other libraries would round."""
    try:
        msgspec.json.encode(value)
    except TypeError:
        return True
    return False


def with_decimals(value: Any) -> Any:
    """A copy of a JSON value, with a `Decimal` in place of each `ExactFloat`."""
    return msgspec.to_builtins(value, builtin_types=(Decimal,), enc_hook=_as_decimal)


def _as_decimal(value: object) -> Decimal:
    return Decimal(bytes(write_number(value)).decode())


def rounded(value: Any) -> Any:
    """A copy of decoded JSON with plain floats only, for code that does not use this module's encoders."""
    return msgspec.json.decode(encode(value))


def encode_checked(value: object, encoder: Callable[[Any], bytes] = encode) -> bytes:
    """Raises `ValueError` for NaN and infinity, which msgspec would write as null."""
    text = encoder(value)
    if b"null" in text:
        _refuse_non_finite(value)
    return text


def _refuse_non_finite(value: object) -> None:
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, float) and not math.isfinite(item):
            raise ValueError(f"{item!r} is not a number that JSON can hold")
        if isinstance(item, dict):
            pending += item.values()
        elif isinstance(item, list | tuple | set | frozenset):
            pending += item
        elif isinstance(item, msgspec.Struct):
            pending += msgspec.structs.astuple(item)
        elif hasattr(item, "__dataclass_fields__"):
            pending += (getattr(item, name) for name in item.__dataclass_fields__)
