"""The entries of a session's log. This is a stored format: a change to it needs a new `VERSION`."""

import msgspec

from seamreach.agent.events import EndReason, ToolOutcome
from seamreach.llm.chunks import Failure, FinishReason, Usage
from seamreach.llm.messages import Message


class _Entry(msgspec.Struct, tag_field="type", omit_defaults=True):
    pass


class Header(_Entry, tag="session"):
    version: int
    name: str


class RunStarted(_Entry, tag="run"):
    id: str
    """Random, so that the request ids of two sessions with one name, or of a log and its copy, never meet."""
    messages: list[Message]
    trace_id: str
    user_stamp: str | None = None


class RunResumed(_Entry, tag="resume"):
    """Written first, so that of two runs that take up a session, only one gets as far as a model or a tool."""


class Turn(_Entry, tag="turn"):
    reason: FinishReason
    message: Message | None = None
    model: str | None = None
    usage: Usage | None = None
    failure: Failure | None = None
    context_tokens: int | None = None
    """What the request and this answer took of the window, as the provider counted."""


class CallStarted(_Entry, tag="call"):
    call: int
    """Its position in the latest turn, from 0."""


class CallHeld(_Entry, tag="held"):
    """The call waits for an approval, and has not been sent."""

    call: int


class CallEnded(_Entry, tag="result"):
    call: int
    outcome: ToolOutcome


class Trimmed(_Entry, tag="trim"):
    """The model is shown only `characters` of each tool result in the first `messages` that it sees."""

    messages: int
    characters: int


class Summarised(_Entry, tag="summary"):
    """The model is shown `text` in place of the first `messages` that it sees, other than those pinned."""

    messages: int
    text: str


class Spent(_Entry, tag="spent"):
    """The usage of a request for a summary."""

    usage: Usage


class RunEnded(_Entry, tag="end"):
    """A run that was answered has none: its last turn says so."""

    reason: EndReason


Entry = (
    Header
    | RunStarted
    | RunResumed
    | Turn
    | CallStarted
    | CallHeld
    | CallEnded
    | Trimmed
    | Summarised
    | Spent
    | RunEnded
)
