"""What a call of an operation other than chat adds to `ModelCall`: its own units, and its client's fields."""

from msgspec import UNSET

from seamreach.core.errors import SeamreachError
from seamreach.llm.chunks import Finish, ModelError
from seamreach.llm.endpoints.request import EndpointRequest, Meter, Options
from seamreach.llm.endpoints.table import COMPLETIONS, DEFAULT_COMPLETION_TOKENS
from seamreach.llm.models import Models
from seamreach.llm.operation import Candidate
from seamreach.llm.request import ChatRequest
from seamreach.runtime.metering.call import INPUT_MARGIN, ModelCall, label
from seamreach.runtime.metering.fields import GovernedFields
from seamreach.runtime.metering.stored import UnusableId
from seamreach.runtime.stored import OwnedIds

_CONTENT = ("input", "prompt", "suffix", "query", "documents", "content", "requests", "instructions")
# An image's `background` is its transparency, and not a response that runs in the background.
_READ_HERE = frozenset({*_CONTENT, *Options.__struct_fields__, "background"})
_PRICE_EXAMPLES = {
    "seconds": "{audio_hours: 0.36}, in dollars for an hour",
    "characters": "{characters: 15}, in dollars for a million",
    "images": "{images: 0.04}, in dollars for each",
    "searches": "{searches: 2.0}, in dollars for a thousand",
}
_TOKEN_EXAMPLE = "{input: 1.0, output: 2.0}, in dollars for a million tokens"


class EndpointCall(ModelCall[EndpointRequest, bytes]):
    """One call of an operation other than chat, with its record."""

    __slots__ = ()

    def __init__(self, models: Models, request: EndpointRequest, *, via: str, request_id: str | None = None) -> None:
        user, trace_id = request.options.user, label(request.trace_id)
        super().__init__(
            models, models.endpoints, request, via=via, request_id=request_id, trace_id=trace_id, user=user
        )
        self.use.operation, self.use.session = request.endpoint.name, label(request.session)

    def check_fields(self) -> None:
        request = self.request
        if not (names := request.fields.keys() - _READ_HERE):
            return
        try:
            fields = GovernedFields(ChatRequest(messages=[], extra={name: request.value(name) for name in names}))
        except SeamreachError as error:
            raise ModelError.of("invalid_request", str(error)) from None
        if fields.refusal:
            raise ModelError(fields.refusal)
        if fields.models:
            raise ModelError.of("denied", "the request's fields name other models. Name one, in `model`.")
        self.references = () if request.api_key else fields.references
        for name in names:
            if request.upload and "file_id" in name.casefold():  # A form may repeat a name, or nest it in brackets.
                raise ModelError.of("invalid_request", f"{name[:100]}: send a file's id in JSON, and not in a form.")
            if name.casefold() in _READ_HERE:  # Servers written in Go would read it in place of the one that we read.
                raise ModelError.of("denied", f'the field "{name}" is not allowed. Write its name in lower case.')

    async def pin(self, owned: OwnedIds) -> None:
        try:
            await super().pin(owned)
        except UnusableId as error:
            self.request.answer.error = error.fields
            raise

    async def estimate_usd(self) -> float:
        """The cost of the expected units, at the dearest of the models that may answer."""
        route = await self.models.router.route(self.operation, self.request)
        if self.request.endpoint is COMPLETIONS and _limit(self.request) is None:
            self._cap = min(_limit(each.request) or DEFAULT_COMPLETION_TOKENS for each in route)
            self.estimate_note = f"max_tokens {self._cap}"
        return max([await _expected_usd(candidate) for candidate in route])

    def lower_estimate(self, remaining_usd: float) -> None:
        """Nothing in such a request can be made smaller on the caller's behalf."""

    def prompt_and_answer(self) -> object:
        return {name: self.request.fields[name] for name in _CONTENT if name in self.request.fields}

    def _add_usage(self, finish: Finish) -> None:
        use, unit = self.use, self.request.endpoint.unit
        usage, units, use.estimated = self.request.answer.total()
        if usage:
            use.input_tokens, use.output_tokens, use.cost_usd = usage.input_tokens, usage.output_tokens, usage.cost_usd
            use.cache_read_tokens = usage.cache_read_tokens
            use.units = {unit: units[unit]} if unit else UNSET


def _limit(request: EndpointRequest) -> int | None:
    """A negative limit means none to llama.cpp."""
    limit = request.options.max_tokens
    return None if limit is None or limit < 0 else limit


async def _expected_usd(candidate: Candidate[EndpointRequest]) -> float:
    if target := candidate.target:
        await target.pricing.load()
        units, _ = Meter(candidate.request, target.pricing).units()
        padded = {name: count * INPUT_MARGIN if name.startswith("input") else count for name, count in units.items()}
        if (cost := target.pricing.cost_of(padded)) is not None:
            return cost
    price, _, meaning = _PRICE_EXAMPLES.get(candidate.request.endpoint.unit or "", _TOKEN_EXAMPLE).partition(", in ")
    model = candidate.name.partition("/")[2]
    raise ModelError.of(
        "budget",
        f"{candidate.name} has no known price, so it cannot be counted against a dollar budget. An operator can set "
        f'providers.{candidate.provider}.models: {{"{model}": {{price: {price}}}}}, in {meaning}.',
    )
