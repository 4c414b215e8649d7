"""A conversation, in the form that belongs to no provider."""

from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, repeat
from mimetypes import guess_type
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import msgspec

from seamreach.core.errors import SeamreachError

Role = Literal["system", "user", "assistant", "tool"]
UNKNOWN_ISSUER = "an own model@unknown"
"""The issuer of a plain replay state, which does not say which model gave it."""


class _Block(msgspec.Struct, tag_field="type", omit_defaults=True):
    pass


class Source(msgspec.Struct, omit_defaults=True):
    """What a model cites for `message.text[start:end]`."""

    start: int
    end: int
    url: str | None = None
    title: str | None = None
    quote: str | None = None
    """The source's own words."""
    protocol: str | None = None
    data: dict[str, Any] = {}
    """The citation as that protocol wrote it."""


class Text(_Block, tag="text", gc=False):
    type: ClassVar[Literal["text"]] = "text"
    text: str
    sources: tuple[Source, ...] = ()


class Thinking(_Block, tag="thinking", gc=False):
    """Reasoning, or its summary. It may be empty, where the provider returns only a signature."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str


class ToolCall(_Block, tag="tool_call", gc=False):
    type: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    name: str
    arguments: str
    """Exactly what the model wrote, which may not be valid JSON."""


class _Media(_Block, kw_only=True):
    """Either base64 `data` with its `media_type`, or a `url` for the provider to fetch."""

    media_type: str | None = None
    data: str | None = None
    url: str | None = None

    def __post_init__(self) -> None:
        if not (self.url or (self.data and self.media_type)):
            raise ValueError(f"{self.__class__.__name__} needs a url, or base64 data with its media_type")

    @classmethod
    def from_bytes(cls, content: bytes, media_type: str) -> Self:
        return cls(media_type=media_type, data=b64encode(content).decode())

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        media_type = guess_type(path)[0]
        if media_type is None:
            raise SeamreachError(f"the name of {path} does not tell its type. Use from_bytes(content, media_type).")
        return cls.from_bytes(Path(path).read_bytes(), media_type)

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Takes a web address or a base64 `data:` URL."""
        head, found, data = url.partition(";base64,") if url.startswith("data:") else ("", "", "")
        return cls(media_type=head.removeprefix("data:"), data=data) if found else cls(url=url)

    def as_url(self) -> str:
        return self.url or f"data:{self.media_type};base64,{self.data}"


class Image(_Media, tag="image", kw_only=True):
    type: ClassVar[Literal["image"]] = "image"


class Document(_Media, tag="document", kw_only=True):
    type: ClassVar[Literal["document"]] = "document"
    name: str | None = None

    @classmethod
    def from_file(cls, path: str | PathLike[str]) -> Self:
        return msgspec.structs.replace(super().from_file(path), name=Path(path).name)

    def as_text(self) -> str | None:
        """The content, if this is a text file. Raises `ValueError` unless that is UTF-8."""
        kind = (self.media_type or "").partition(";")[0]
        if self.data and (kind.startswith("text/") or kind.endswith(("json", "/xml", "yaml"))):
            return b64decode(self.data).decode("utf-8-sig")
        return None


class ToolResult(_Block, tag="tool_result"):
    type: ClassVar[Literal["tool_result"]] = "tool_result"
    call_id: str
    content: list[Text | Image | Document]
    is_error: bool = False

    @property
    def text(self) -> str:
        if len(self.content) == 1 and type(only := self.content[0]) is Text:
            return only.text
        return "\n".join([part.text for part in self.content if isinstance(part, Text)])


class Opaque(_Block, tag="opaque"):
    """What only its own provider understands, such as redacted reasoning or a search that the provider ran."""

    type: ClassVar[Literal["opaque"]] = "opaque"
    data: dict[str, Any]


ContentBlock = Text | Thinking | ToolCall | ToolResult | Image | Document | Opaque


class ReplayState(msgspec.Struct, omit_defaults=True):
    """What a provider needs back with an assistant message. No other provider ever sees it."""

    issuer: str
    blocks: list[dict[str, Any] | None] = []
    """One entry for each block of the message, or none at all."""
    turn: dict[str, Any] = {}
    """What belongs to the message as a whole."""

    @classmethod
    def of(cls, value: object) -> "ReplayState":
        """Reads a stored state. Any other value is the plain state of a program's own model, and is wrapped."""
        try:
            return msgspec.convert(value, cls)
        except msgspec.ValidationError:
            return cls.plain(value)

    @classmethod
    def plain(cls, value: object) -> "ReplayState":
        return cls(UNKNOWN_ISSUER, turn={"value": value})


class Message(msgspec.Struct, omit_defaults=True):
    role: Role
    content: list[ContentBlock]
    if TYPE_CHECKING:
        replay_state: ReplayState | None = None
    else:  # a stored message may hold an own model's plain state here, which `__post_init__` wraps
        replay_state: Any = None

    def __post_init__(self) -> None:
        if isinstance(self.content, str):
            self.content = [Text(self.content)]
        if self.replay_state is not None and type(self.replay_state) is not ReplayState:
            self.replay_state = ReplayState.of(self.replay_state)

    @classmethod
    def system(cls, text: str) -> Self:
        return cls("system", [Text(text)])

    @classmethod
    def user(cls, *content: str | ContentBlock | Sequence[str | ContentBlock]) -> Self:
        return cls("user", _blocks(content))

    @classmethod
    def assistant(cls, *content: str | ContentBlock | Sequence[str | ContentBlock]) -> Self:
        return cls("assistant", _blocks(content))

    @classmethod
    def tool_result(cls, call_id: str, content: Any, is_error: bool = False) -> Self:
        """`content` is text, an image, a document, or a list of blocks. Any other value is sent as JSON."""
        parts = content if isinstance(content, list) else [content]
        if not any(isinstance(part, Text | Image | Document) for part in parts) and not isinstance(content, str):
            from seamreach.core.schema.python_types import encode

            parts = [encode(content).decode()]
        return cls("tool", [ToolResult(call_id, _blocks(parts), is_error)])

    @classmethod
    def from_openai(cls, message: Mapping[str, Any]) -> "Message":
        """Reads one message of the Chat Completions format."""
        from seamreach.llm.wire.openai_chat.incoming import read_message

        return read_message(message)

    @property
    def text(self) -> str:
        return "".join([block.text for block in self.content if isinstance(block, Text)])

    @property
    def sources(self) -> list[Source]:
        return [source for block in self.content if isinstance(block, Text) for source in block.sources]

    @property
    def thinking(self) -> str:
        return "".join([block.text for block in self.content if isinstance(block, Thinking)])

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [block for block in self.content if isinstance(block, ToolCall)]

    def with_states(self) -> Iterator[tuple[ContentBlock, dict[str, Any]]]:
        """Each block with its own part of the replay state, which may be empty."""
        if self.replay_state is None:
            return zip(self.content, repeat({}))
        return zip(self.content, chain([state or {} for state in self.replay_state.blocks], repeat({})), strict=False)


def _blocks(content: Sequence[Any]) -> list[Any]:
    blocks: list[Any] = []
    for part in content:
        if isinstance(part, list | tuple):
            blocks += _blocks(part)
        elif isinstance(part, str | _Block):
            blocks.append(Text(part) if isinstance(part, str) else part)
        else:
            raise TypeError(f"a message holds text and blocks such as Image, not a {type(part).__name__}")
    return blocks
