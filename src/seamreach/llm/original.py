"""What a gateway's client sent, kept so that a provider of the same protocol can be sent the same."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import msgspec

from seamreach.llm.chunks import Batch

if TYPE_CHECKING:
    from seamreach.llm.guard import EventGuard
    from seamreach.llm.request import ChatRequest
    from seamreach.llm.wire.relay import Relay


class Handover(NamedTuple):
    """Where a relayed answer stopped, for the encoder that writes the rest of it."""

    events: list[bytes]
    """The provider's events that the client has been sent."""
    sent: Batch
    """The chunks that those events hold."""
    unsent: Batch


class OriginalAnswer(msgspec.Struct, eq=False):
    """The provider's own form of the answer, which travels beside the chunks from the adapter to the endpoint."""

    relay: "Relay | None" = None
    """The reader of the latest attempt, if that is relayed."""
    error: dict[str, Any] | None = None
    """The fields of the latest attempt's error, if they are in the client's protocol and are about its request."""
    guards: "list[EventGuard]" = []
    handover: Handover | None = None
    """Set once an interceptor has changed the answer."""


@dataclass(slots=True, repr=False, eq=False)
class Original:
    """A client's request as it arrived. A recovery policy changes it by making a copy, which shares `answer`."""

    protocol: str
    body: bytes
    fields: dict[str, msgspec.Raw]
    """The body's top level. A name that was repeated has only its last value, as it has in `request`."""
    request: "ChatRequest"
    """The body as it was read, with its replay state restored. A request that differs from this has been changed."""
    headers: dict[str, str] = field(default_factory=dict)
    stream: bool = False
    stream_usage: bool = True
    choices: int = 1
    answer: OriginalAnswer = field(default_factory=OriginalAnswer)
    watched: bytes | None = None
    """If there are interceptors, the JSON of `request` before they ran, which shows a change that is made in place."""
    keeps_reasoning: bool = True
    must_translate: bool = False
