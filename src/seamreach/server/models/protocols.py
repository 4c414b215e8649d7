"""The protocols that clients may speak to the gateway."""

from collections.abc import Callable
from dataclasses import dataclass

from seamreach.llm.wire.answering import Encoder, Incoming
from seamreach.llm.wire.anthropic import incoming as anthropic
from seamreach.llm.wire.anthropic.outgoing import MessagesEncoder
from seamreach.llm.wire.openai_chat import incoming as openai_chat
from seamreach.llm.wire.openai_chat.outgoing import ChatEncoder
from seamreach.llm.wire.openai_responses import incoming as openai_responses
from seamreach.llm.wire.openai_responses.outgoing import ResponsesEncoder
from seamreach.server.models import own


@dataclass(frozen=True, slots=True, kw_only=True)
class ClientProtocol:
    """One protocol that the gateway serves: how to read its requests, and how to write its answers."""

    name: str
    """Also the `via` of its records."""
    read: Callable[[bytes], Incoming]
    encoder: type[Encoder]
    has_signatures: bool = False
    is_lossless: bool = False
    """Its finish carries the replay state and any failure, as they are."""


OWN = ClientProtocol(name="seam", read=own.read_request, encoder=own.ChunkEncoder, is_lossless=True)
CHAT = ClientProtocol(name="openai-chat", read=openai_chat.read_request, encoder=ChatEncoder)
RESPONSES = ClientProtocol(
    name="openai-responses", read=openai_responses.read_request, encoder=ResponsesEncoder, has_signatures=True
)
MESSAGES = ClientProtocol(
    name="anthropic",
    read=anthropic.read_request,
    encoder=MessagesEncoder,
    has_signatures=True,
)
