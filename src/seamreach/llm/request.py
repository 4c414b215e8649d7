"""What a caller asks of a chat model, and an estimate of its size in tokens."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, Literal, cast

import msgspec

from seamreach.core import exact_json
from seamreach.llm.messages import ContentBlock, Document, Image, Message, Opaque, Text, Thinking, ToolCall
from seamreach.llm.original import Original

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TOOL_MODES = ("auto", "none", "required")
_TEXT_FIELDS = (
    ("model", " For fallbacks, list the models under an alias in `models`, and name the alias."),
    ("system", " Join the parts, or put each in `messages` as Message.system(…)."),
    ("task", ""),
)


Json = dict[str, Any]

MARKER = "cache_control"
WHOLE_BLOCK = "type"
"""An addition with this field is a whole block, and replaces its stand-in."""
_UNSET: tuple[object, ...] = (None, False, "", [], {}, "auto")
_BILLING_LINE = "x-anthropic-billing-header:"


class Native(msgspec.Struct, omit_defaults=True):
    """What a gateway's client wrote that has no neutral form, in its messages, its tools or its headers.

    Each part is noted under an anchor, which names what it belongs to. A provider of the same protocol gets it back.
    """

    protocol: str
    additions: dict[str, list[Json]] = {}
    """By anchor: `text:…`, `media:…`, `message:…`, `tool:NAME`, `call:ID` or `result:ID`."""
    system: list[Json] = []
    """The system prompt's blocks, if they carry more than text."""
    billing: str | None = None
    thinking: Json | None = None
    """The client's exact switch, which says more than an effort does."""
    effort: str | None = None
    headers: dict[str, str] = {}
    has_markers: bool = False
    needs_own_protocol: str | None = None
    """A kind of content that must not be left out."""

    def if_needed(self) -> "Native | None":
        return self if self.additions or self.system or self.billing or self.thinking or self.has_markers else None

    def add(self, kind: str, anchor: str, fields: Mapping[str, Any], known: Collection[str] = ()) -> None:
        if rest := other_fields(fields, known):
            self.additions.setdefault(f"{kind}:{anchor}", []).append(rest)
            self.has_markers |= MARKER in rest

    def stand_in(self, block: Json) -> Text:
        """A text in place of a block of an unknown kind, which tells a model of another protocol what it lacks."""
        text = f"[A block of type {str(block[WHOLE_BLOCK])[:60]} was left out here.]"
        if block[WHOLE_BLOCK] == "tool_reference":  # a tool search's result, whose tool is among the request's
            text = f"[The tool {str(block.get('tool_name'))[:200]} can now be called.]"
        self.additions.setdefault(f"text:{text}", []).append(block)
        self.has_markers |= MARKER in block
        return Text(text)

    def read_system(self, blocks: list[Json]) -> str:
        """The neutral prompt. Claude Code's billing line changes with each request, so it would defeat any cache."""
        if blocks and blocks[0]["text"].startswith(_BILLING_LINE):
            self.billing, _, rest = blocks[0]["text"].partition("\n")
            blocks = [blocks[0] | {"text": rest.lstrip()}, *blocks[1:]]
        blocks = [
            {"type": "text", "text": b["text"], **other_fields(b, ("text",))} for b in blocks if b["text"].strip()
        ]
        if any(len(block) > 2 for block in blocks):
            self.system = blocks
            self.has_markers |= any(MARKER in block for block in blocks)
        return joined_text(blocks)


def other_fields(fields: Mapping[str, Any], known: Collection[str]) -> Json:
    """The fields that are set, apart from the `known` ones."""
    return {
        key: value for key, value in fields.items() if key != WHOLE_BLOCK and key not in known and value not in _UNSET
    }


def joined_text(blocks: list[Json]) -> str:
    return "\n\n".join([block["text"] for block in blocks])


def media_anchor(source: str | None) -> str:
    """The anchor of an image or file. It is the same for base64 data and for a `data:` URL of it."""
    return (source or "")[-200:].rpartition(",")[2]


class Tool(msgspec.Struct):
    """A function that the model may call. `parameters` is a JSON Schema of its arguments."""

    name: str
    description: str = ""
    parameters: dict[str, Any] = msgspec.field(default_factory=lambda: {"type": "object", "properties": {}})


class ChatRequest(msgspec.Struct, omit_defaults=True, dict=True):
    """One chat call: the conversation, the model to ask, and how it should answer.

    Nothing that handles a request changes it. Make a changed copy with `replace`.
    """

    messages: Sequence[Message]
    model: str | None = None
    """An alias, or `provider/model`. Without it, the router chooses."""
    task: str | None = None
    system: str | None = None
    tools: Sequence[Tool] = ()
    tool_choice: str | None = None
    """`auto`, `none`, `required`, or the name of the one tool to call."""
    output: Any = None
    """A JSON Schema, or a pydantic, dataclass or msgspec type, that the answer must follow."""
    reasoning: Effort | None = None
    max_tokens: int | None = None
    temperature: float | None = None
    stop: Sequence[str] = ()
    session: str | None = None
    user: str | None = None
    trace_id: str | None = None
    """Joins the call's record to others. It may be a W3C `traceparent`."""
    api_key: str | None = None
    """A key to use in place of the provider's configured key."""
    extra: dict[str, Any] | None = None
    """Fields for the wire body. Those under a provider's, vendor's or protocol's name go only there."""
    buffered: bool | None = None
    """Holds the answer until it is whole, so that a failure in mid-stream can be recovered from too."""
    deadline_ms: int | None = None
    """The time allowed for the whole request: every attempt, wait and delta."""
    native: Native | None = None
    """Set by the gateway: what its client wrote that only a provider of the same protocol can take."""
    original = cast("Original | None", None)
    """Set by the gateway: what its client sent. It is no field, so it is never written, read or shown."""

    def __post_init__(self) -> None:
        if isinstance(self.stop, str):
            self.stop = [self.stop]
        if isinstance(self.messages, str):
            self.messages = [Message.user(self.messages)]
        elif isinstance(self.messages, Message):
            self.messages = [self.messages]
        if isinstance(self.tools, Tool):
            self.tools = [self.tools]
        for name, fix in _TEXT_FIELDS:
            if not isinstance(value := getattr(self, name), str) and value is not None:
                raise TypeError(f"{name} takes text, not a {type(value).__name__}.{fix}")

    def replace(self, **changes: Any) -> "ChatRequest":
        original = changes.pop("original", self.original)
        changed = msgspec.structs.replace(self, **changes)
        if original is not None:
            changed.original = original
        return changed

    def __rich_repr__(self) -> list[tuple[str, object]]:
        shown = msgspec.structs.asdict(self) | {"api_key": self.api_key and "[redacted]"}
        return [(name, value) for name, value in shown.items() if value not in (None, ())]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"ChatRequest({fields})"


MESSAGE_TOKENS = 4
IMAGE_TOKENS = 1600
DOCUMENT_BYTES_PER_TOKEN = 20


def estimate_tokens(subject: ChatRequest | Iterable[Message]) -> int:
    """Counts without a tokenizer, well enough to choose a model or to see that a window is filling."""
    if not isinstance(subject, ChatRequest):
        return sum([MESSAGE_TOKENS + sum(map(block_tokens, message.content)) for message in subject])
    tools = exact_json.encode(subject.tools).decode() if subject.tools else ""
    return estimate_tokens(subject.messages) + text_tokens(subject.system or "") + text_tokens(tools)


def text_tokens(text: str) -> int:
    """Four characters of English make a token, and about one of Chinese."""
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return (len(text) - wide + 3) // 4 + wide


def block_tokens(block: ContentBlock) -> int:
    if isinstance(block, Text | Thinking):
        return text_tokens(block.text)
    if isinstance(block, ToolCall):
        return MESSAGE_TOKENS + text_tokens(block.name) + text_tokens(block.arguments)
    if isinstance(block, Image):
        return IMAGE_TOKENS
    if isinstance(block, Document):
        is_text = (block.media_type or "").startswith("text/")
        return max(IMAGE_TOKENS, len(block.data or "") // (5 if is_text else DOCUMENT_BYTES_PER_TOKEN))
    if isinstance(block, Opaque):
        return len(msgspec.json.encode(block.data)) // 4
    return MESSAGE_TOKENS + sum(map(block_tokens, block.content))
