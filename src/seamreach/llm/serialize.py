"""JSON for messages, chunks and requests."""

from typing import Any, TypeVar, overload

import msgspec

from seamreach.core.errors import SeamreachError
from seamreach.core.schema.python_types import decode_as, encode

T = TypeVar("T")


def to_json(value: Any) -> str:
    return encode(value).decode()


@overload
def from_json(text: str | bytes, kind: type[T]) -> T: ...
@overload
def from_json(text: str | bytes, kind: Any) -> Any: ...
def from_json(text: str | bytes, kind: Any) -> Any:
    """Reads back what `to_json` wrote: `from_json(text, Message)`, or `list[Message]`, or `StreamChunk`."""
    try:
        return decode_as(text, kind)
    except msgspec.DecodeError as error:
        raise SeamreachError(f"this JSON is not a {getattr(kind, '__name__', kind)}: {error}") from None
