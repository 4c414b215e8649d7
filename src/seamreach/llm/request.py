"""What a caller asks of a model."""

from collections.abc import Sequence
from typing import Any, Literal

import msgspec

from seamreach.llm.messages import Message
from seamreach.llm.native import Native

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
TOOL_MODES = ("auto", "none", "required")
_TEXT_FIELDS = (
    ("model", " For fallbacks, list the models under an alias in `models`, and name the alias."),
    ("system", " Join the parts, or put each in `messages` as Message.system(…)."),
    ("task", ""),
)


class Tool(msgspec.Struct):
    name: str
    description: str = ""
    parameters: dict[str, Any] = msgspec.field(default_factory=lambda: {"type": "object", "properties": {}})


class ChatRequest(msgspec.Struct, omit_defaults=True):
    """Nothing that handles a request changes it: they work on copies, made with `replace`."""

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
    """Used in place of the provider's configured key."""
    extra: dict[str, Any] | None = None
    """Fields for the wire body. Those under a provider's, vendor's or protocol's name go only there."""
    buffered: bool | None = None
    """Holds the answer until it is whole, so that a failure in mid-stream can be recovered from too."""
    deadline_ms: int | None = None
    """For the whole request: every attempt, wait and delta."""
    native: Native | None = None
    """Set by the gateway: what its client wrote that only a provider of the same protocol can take."""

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
        return msgspec.structs.replace(self, **changes)

    def __rich_repr__(self) -> list[tuple[str, Any]]:
        shown = msgspec.structs.asdict(self) | {"api_key": self.api_key and "[redacted]"}
        return [(name, value) for name, value in shown.items() if value not in (None, ())]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={value!r}" for name, value in self.__rich_repr__())
        return f"ChatRequest({fields})"
