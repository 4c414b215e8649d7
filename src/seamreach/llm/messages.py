"""A conversation in the form that belongs to no provider, and a reader for the OpenAI form that most programs have."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain, repeat
from mimetypes import guess_type
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

import msgspec

from seamreach.core.errors import SeamreachError
from seamreach.llm.serialize import bad_field, bad_part, invalid, to_json

Role = Literal["system", "user", "assistant", "tool"]
CLIENT_ISSUER = "the client@unknown"
"""The issuer of replay state that a gateway's client sent, which does not say which provider signed it."""
UNKNOWN_ISSUER = "an own model@unknown"
"""The issuer of a plain replay state, which does not say which model gave it."""


class _Block(msgspec.Struct, tag_field="type", omit_defaults=True):
    pass


class Source(msgspec.Struct, omit_defaults=True):
    """A citation: the source that a model gives for `message.text[start:end]`."""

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
    """A block of plain text, with the sources that it cites."""

    type: ClassVar[Literal["text"]] = "text"
    text: str
    sources: tuple[Source, ...] = ()


class Thinking(_Block, tag="thinking", gc=False):
    """A model's reasoning, or its summary. It may be empty, where the provider returns only a signature."""

    type: ClassVar[Literal["thinking"]] = "thinking"
    text: str


class ToolCall(_Block, tag="tool_call", gc=False):
    """A model's request to run a tool. The result names it by `id`."""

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
    """A picture in a message. Make one with `from_file`, `from_bytes` or `from_url`."""

    type: ClassVar[Literal["image"]] = "image"


class Document(_Media, tag="document", kw_only=True):
    """A file in a message, such as a PDF. Make one with `from_file`, `from_bytes` or `from_url`."""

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
    """The outcome of the tool call with this `call_id`, to show to the model."""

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
    """A block that only its own provider understands, such as redacted reasoning or a search that it ran."""

    type: ClassVar[Literal["opaque"]] = "opaque"
    data: dict[str, Any]


ContentBlock = Text | Thinking | ToolCall | ToolResult | Image | Document | Opaque


class ReplayState(msgspec.Struct, omit_defaults=True):
    """The signatures and ids that a provider needs back with its own message. Only the `issuer` is shown them."""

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
    """One turn of a conversation: a role and its blocks. Make one with `user`, `assistant` or `tool_result`."""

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
    def tool_result(cls, call_id: str, content: object, is_error: bool = False) -> Self:
        """`content` is text, an image, a document, or a list of blocks. Any other value is sent as JSON."""
        parts = content if isinstance(content, list) else [content]
        if not any(isinstance(part, Text | Image | Document) for part in parts) and not isinstance(content, str):
            parts = [to_json(content)]
        return cls("tool", [ToolResult(call_id, _blocks(parts), is_error)])

    @classmethod
    def from_openai(cls, message: Mapping[str, Any]) -> "Message":
        """Reads one message of the Chat Completions format."""
        try:
            parsed = msgspec.convert(message, OpenAIMessage, from_attributes=True)
            return parsed.as_message(parsed.blocks(read_openai_part))
        except msgspec.ValidationError as error:
            raise invalid(error, "message") from None
        except (ValueError, SeamreachError) as error:
            raise bad_part("message", error) from None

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


def _blocks(content: Sequence[object]) -> list[Any]:
    blocks: list[Any] = []
    for part in content:
        if isinstance(part, list | tuple):
            blocks += _blocks(part)
        elif isinstance(part, str | _Block):
            blocks.append(Text(part) if isinstance(part, str) else part)
        else:
            raise TypeError(f"a message holds text and blocks such as Image, not a {type(part).__name__}")
    return blocks


class _Part(msgspec.Struct, tag_field="type", gc=False):
    pass


class _Refusal(_Part, tag="refusal"):
    refusal: str


class _Url(msgspec.Struct, gc=False):
    url: str


class _ImagePart(_Part, tag="image_url"):
    image_url: _Url | str


class _File(msgspec.Struct, gc=False):
    file_data: str
    filename: str | None = None


class _FilePart(_Part, tag="file"):
    file: _File


class _Invocation(msgspec.Struct, gc=False):
    name: str
    arguments: str | dict[str, Any] | None = None


class _Call(msgspec.Struct, gc=False):
    id: str
    function: _Invocation


class OpenAIMessage(msgspec.Struct, gc=False):
    """A message in the Chat Completions format, as `Message.from_openai` and the gateway read it."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    name: str | None = None
    tool_calls: list[_Call] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None

    def blocks(self, read_part: Callable[[dict[str, Any], int], ContentBlock]) -> list[ContentBlock]:
        if isinstance(self.content, str):
            return [Text(self.content)] if self.content else []
        return [read_part(part, at) for at, part in enumerate(self.content or ())]

    def as_message(self, blocks: list[Any]) -> Message:
        """The neutral message, around the `blocks` of its content. Raises `ValueError` if the role allows none."""
        role, content = self.role, self.content
        if role == "assistant":
            if thinking := self.reasoning_content or self.reasoning:
                blocks.insert(0, Thinking(thinking))
            if self.refusal:
                blocks.append(Text(self.refusal))
            for call in self.tool_calls or ():
                blocks.append(ToolCall(call.id, call.function.name, _arguments(call.function.arguments)))
            if details := self.reasoning_details:
                return Message(role, blocks, ReplayState(CLIENT_ISSUER, turn={"reasoning_details": details}))
        elif role == "tool":
            if self.tool_call_id is None:
                raise ValueError("a tool message needs the tool_call_id of the call that it answers")
            blocks = [ToolResult(self.tool_call_id, blocks)]
        elif content is None:
            raise ValueError(f"a {role} message needs content")
        elif role != "user":
            if isinstance(content, list) and any(part.get("type") != "text" for part in content):
                raise ValueError(f"the content of a {role} message can only be text")
            return Message("system", blocks)
        return Message(role, blocks)


OPENAI_PARTS: dict[str, type[Text | _Refusal | _ImagePart | _FilePart]] = {
    "text": Text,
    "refusal": _Refusal,
    "image_url": _ImagePart,
    "file": _FilePart,
}


def read_openai_part(fields: dict[str, Any], at: int) -> ContentBlock:
    """The block for the part at this position in the content of an `OpenAIMessage`."""
    kind = fields.get("type")
    if not isinstance(kind, str) or kind not in OPENAI_PARTS:
        raise bad_field(f"content[{at}].type", f"expected one of {', '.join(OPENAI_PARTS)}")
    try:
        part = msgspec.convert(fields, OPENAI_PARTS[kind])
    except msgspec.ValidationError as error:
        raise invalid(error, f"content[{at}]") from None
    if isinstance(part, Text):
        return part
    if isinstance(part, _Refusal):
        return Text(part.refusal)
    if isinstance(part, _ImagePart):
        return Image.from_url(part.image_url if isinstance(part.image_url, str) else part.image_url.url)
    return read_openai_file(part.file.file_data, part.file.filename)


def read_openai_file(data: str, name: str | None) -> Document:
    is_url = ":" in data[:8]  # otherwise bare base64, which OpenAI takes only for a PDF
    document = Document.from_url(data) if is_url else Document(media_type="application/pdf", data=data)
    document.name = name
    return document


def _arguments(arguments: str | dict[str, Any] | None) -> str:
    return (arguments or "{}") if isinstance(arguments, str | None) else msgspec.json.encode(arguments).decode()
