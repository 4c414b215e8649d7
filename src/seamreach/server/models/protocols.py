"""The protocols that clients may speak to the gateway. Ours, for `Seam(url=…)`, takes a request and gives chunks."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import msgspec

from seamreach.llm.chunks import Failure, StreamChunk
from seamreach.llm.request import ChatRequest
from seamreach.llm.serialize import bad_field
from seamreach.llm.wire.answering import Encoder, HttpAnswer, Incoming, dump, read_body
from seamreach.llm.wire.anthropic import incoming as anthropic
from seamreach.llm.wire.anthropic.outgoing import ClientMessagesEncoder
from seamreach.llm.wire.gemini import incoming as gemini
from seamreach.llm.wire.gemini.outgoing import GeminiEncoder
from seamreach.llm.wire.openai_chat import incoming as openai_chat
from seamreach.llm.wire.openai_chat.outgoing import ChatEncoder
from seamreach.llm.wire.openai_responses import incoming as openai_responses
from seamreach.llm.wire.openai_responses.outgoing import ResponsesEncoder

_request = msgspec.json.Decoder(ChatRequest)


def read_request(data: bytes) -> Incoming:
    request, others = read_body(data, _request)
    if others:
        raise bad_field(next(iter(others)), "this gateway knows no such field. Upgrade it, or leave the field out.")
    if request.api_key:
        raise bad_field("api_key", "a gateway calls providers with its own keys. Leave api_key out.")
    request.untranslated = None
    if not isinstance(request.output, dict | None):
        raise bad_field("output", "expected a JSON Schema, as an object")
    return Incoming(request, stream=True)


class ChunkEncoder(ChatEncoder):
    """Writes each batch of chunks as one line of JSON. Its refusals have the statuses of Chat Completions."""

    content_type = "application/x-ndjson"
    heartbeat = b"\n"

    def feed(self, batch: Iterable[StreamChunk]) -> bytes:
        return dump(batch) + b"\n"

    @classmethod
    def refusal(cls, failure: Failure) -> HttpAnswer:
        return msgspec.structs.replace(super().refusal(failure), body=dump(failure))


class _GeminiClientEncoder(GeminiEncoder):
    """Refuses a bad key with a 401, as on every other route. Google gives that status only to a bad token."""

    ERRORS = GeminiEncoder.ERRORS | {"auth": (401, "UNAUTHENTICATED")}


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
    unwrap: Callable[[bytes], bytes] | None = None
    """Gives the request within a body that wraps it."""


OWN = ClientProtocol(name="seam", read=read_request, encoder=ChunkEncoder, is_lossless=True)
CHAT = ClientProtocol(name="openai-chat", read=openai_chat.read_request, encoder=ChatEncoder)
RESPONSES = ClientProtocol(
    name="openai-responses", read=openai_responses.read_request, encoder=ResponsesEncoder, has_signatures=True
)
GEMINI = ClientProtocol(name="gemini", read=gemini.read_request, encoder=_GeminiClientEncoder, has_signatures=True)
MESSAGES = ClientProtocol(
    name="anthropic",
    read=anthropic.read_request,
    encoder=ClientMessagesEncoder,
    has_signatures=True,
)
