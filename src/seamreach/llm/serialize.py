"""Writes and reads messages, chunks and requests as JSON, and words the errors of a document that is wrong."""

from typing import Any, TypeVar, overload

import msgspec

from seamreach.core.errors import SeamreachError

T = TypeVar("T")


def to_json(value: object) -> str:
    """JSON text for a message, a chunk, a request, or a list of them. Replay state is kept."""
    from seamreach.core.json_schema import encode  # slow to import, and a plain call never needs it

    return encode(value).decode()


@overload
def from_json(text: str | bytes, kind: type[T]) -> T: ...
@overload
def from_json(text: str | bytes, kind: Any) -> Any: ...
def from_json(text: str | bytes, kind: Any) -> Any:
    """Reads back what `to_json` wrote: `from_json(text, Message)`, or `list[Message]`, or `StreamChunk`."""
    from seamreach.core.json_schema import decode_as

    try:
        return decode_as(text, kind)
    except msgspec.DecodeError as error:
        raise SeamreachError(f"this JSON is not a {getattr(kind, '__name__', kind)}: {error}") from None


def bad_field(path: str, problem: str) -> SeamreachError:
    """The error for one field of a JSON document that a caller wrote."""
    return SeamreachError(f"{path}: {problem}")


def invalid(error: msgspec.ValidationError, within: str = "") -> SeamreachError:
    """msgspec's complaint, led by the path of the field. `within` is the path of what was being decoded."""
    problem, _, path = str(error).partition(" - at `$")
    return bad_field(f"{within}{path.removesuffix('`')}".removeprefix(".") or "request", problem)


def bad_part(path: str, error: Exception) -> SeamreachError:
    """The error for the part at `path`, from one that was raised while that part was read."""
    return SeamreachError(f"{path}.{error}") if isinstance(error, SeamreachError) else bad_field(path, str(error))
