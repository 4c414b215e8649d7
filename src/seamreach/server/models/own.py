"""The seam's own protocol, for `Seam(url=…)`: a `ChatRequest` in, and one line of chunks out for each read."""

from collections.abc import Iterable

import msgspec

from seamreach.llm.chunks import Failure, StreamChunk
from seamreach.llm.request import ChatRequest
from seamreach.llm.serialize import bad_field
from seamreach.llm.wire.answering import HttpAnswer, Incoming, dump, read_body
from seamreach.llm.wire.openai_chat.outgoing import ChatEncoder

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
