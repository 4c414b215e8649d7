"""The one encoding of values that every database shares. Whatever a JSON reader would round or refuse becomes text."""

import math
from base64 import b64encode
from collections.abc import Callable, Iterable, Sequence
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any

MAX_EXACT_INTEGER = 2**53


def encode_rows(rows: Iterable[Sequence[Any]]) -> list[list[Any]]:
    return list(map(list, zip(*map(_encode_column, zip(*rows, strict=True)), strict=True)))


def encode_value(value: Any) -> Any:
    kind = type(value)
    if kind is int:
        return value if -MAX_EXACT_INTEGER <= value <= MAX_EXACT_INTEGER else str(value)
    if kind is float:
        return value if math.isfinite(value) else str(Decimal(value))
    if value is None or kind is str or kind is bool:
        return value
    return _ENCODERS.get(kind, str)(value)


def duration(months: int, days: int, microseconds: int) -> str:
    """In ISO 8601. Months and days stay apart from the seconds, because their lengths vary."""
    seconds = f"{Decimal(microseconds).scaleb(-6).normalize():f}"
    calendar = (f"{months}M" if months else "") + (f"{days}D" if days else "")
    return f"P{calendar}" + (f"T{seconds}S" if microseconds or not calendar else "")


def decimal_size(number: Decimal) -> tuple[int, int]:
    """The precision and the scale of the smallest DECIMAL type that holds `number`."""
    whole, _, fraction = f"{number.copy_abs():f}".partition(".")
    return len(whole) + len(fraction), len(fraction)


def text_or_bytes(data: bytes) -> str | bytes:
    """For a database whose text can hold any bytes."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


def _encode_column(values: Sequence[Any]) -> Iterable[Any]:
    """Most columns need no change, and that can be seen without a step of Python for each value."""
    kinds = set(map(type, values)) - {type(None)}
    if (
        kinds <= {str, bool}
        or (kinds == {int} and max(map(abs, filter(None, values)), default=0) <= MAX_EXACT_INTEGER)
        or (kinds == {float} and all(map(math.isfinite, filter(None, values))))
    ):
        return values
    return map(encode_value, values)


def _each(values: Iterable[Any]) -> list[Any]:
    return [encode_value(value) for value in values]


_ENCODERS: dict[type, Callable[[Any], Any]] = {
    Decimal: lambda value: f"{value:f}",
    bytes: lambda value: {"base64": b64encode(value).decode()},
    datetime: datetime.isoformat,
    date: date.isoformat,
    time: time.isoformat,
    timedelta: lambda value: duration(0, 0, value // timedelta(microseconds=1)),
    list: _each,
    tuple: _each,
    dict: lambda value: {str(key): encode_value(item) for key, item in value.items()},
}
