"""What a chat call adds to `ModelCall`: its interceptors, its vendor fields, and the text that it has written."""

from collections.abc import Mapping, Sequence

from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, ModelError, Usage
from seamreach.llm.models import Models
from seamreach.llm.request import ChatRequest, block_tokens, text_tokens
from seamreach.llm.stream import Batches, Stream
from seamreach.runtime.metering.call import ModelCall, label

# A vendor's own fields that would choose another model, or lift the cap, behind the budget's back.
# Google takes each in snake case and in camel case, so they are compared without either.
_GOVERNED_FIELDS = frozenset({
    "model", "models", "fallbacks", "n", "bestof", "candidatecount", "maxtokens", "maxcompletiontokens",
    "maxoutputtokens", "maxnewtokens", "npredict", "numpredict", "ncmpl", "generationconfig=", "inferenceconfig=",
})  # fmt: skip
_LABELS = ("metadata", "client_metadata")


class ChatCall(ModelCall[ChatRequest, BlockStart | BlockDelta | BlockEnd]):
    """One chat call, with its record."""

    __slots__ = ("stream",)

    def __init__(
        self,
        models: Models,
        request: ChatRequest,
        *,
        via: str,
        request_id: str | None = None,
        trace_id: str | None = None,
    ) -> None:
        trace_id = trace_id or label(request.trace_id)
        super().__init__(
            models, models.chat, request, via=via, request_id=request_id, trace_id=trace_id, user=request.user
        )
        self.use.session = label(request.session)
        self.stream: Stream | None = None
        """The answer's stream, once the call has been admitted."""

    def check_fields(self) -> None:
        if self.request.extra:
            _check_extra(self.request.extra)

    def send(self) -> Batches:
        self.stream = self.models.stream(self.request)
        self.progress.inner = self.stream.progress
        return self.stream.batches()

    def reported_usage(self) -> Usage | None:
        return self.stream.usage if self.stream else None

    def output_tokens(self, withheld: Sequence[object] | None = None) -> int:
        if withheld is not None or self.stream is None:
            return text_tokens("".join([chunk.delta for chunk in withheld or () if isinstance(chunk, BlockDelta)]))
        return sum(map(block_tokens, self.stream.reply.message.content)) + text_tokens(self.stream.unfinished_arguments)

    def prompt_and_answer(self) -> object:
        messages = [{"role": message.role, "content": message.content} for message in self.request.messages]
        answer = self.stream.reply.message.content if self.stream else None
        return {"system": self.request.system, "messages": messages, "answer": answer}


def _check_extra(fields: Mapping[str, object], depth: int = 3) -> None:
    for name, value in fields.items():
        bare = str(name).replace("_", "").lower()
        if bare in _GOVERNED_FIELDS or (f"{bare}=" in _GOVERNED_FIELDS and not isinstance(value, dict)):
            raise ModelError.of("denied", f'the extra field "{name}" is not allowed. Use `model` and `max_tokens`.')
        if isinstance(value, dict) and depth > 1 and name not in _LABELS:
            _check_extra(value, depth - 1)
