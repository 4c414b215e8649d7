"""Fits the token limit, sampling, stop sequences and structured output."""

import math

import msgspec

from seamreach.core.errors import SeamreachError
from seamreach.llm.draft import Draft

_OTHER_SAMPLING = ("top_p", "top_k")


def fit_max_tokens(draft: Draft) -> None:
    request, dialect = draft.request, draft.dialect
    asked, limit = request.max_tokens, dialect.max_output_tokens
    if asked is not None and (type(asked) is not int or asked < 1):
        raise draft.refusal(f"max_tokens must be a whole number above 0, not {asked!r}.")
    request.max_tokens = asked or dialect.default_max_tokens
    if asked and asked < dialect.min_output_tokens:
        request.max_tokens = dialect.min_output_tokens
        draft.note(f"max_tokens was raised to this model's minimum of {request.max_tokens}")
    if request.max_tokens and limit and request.max_tokens > limit:
        request.max_tokens = limit
        if asked:
            draft.note(f"max_tokens was lowered to this model's limit of {limit}")


def fit_sampling(draft: Draft, *, reasoning: bool) -> None:
    """A model that refuses a temperature refuses the other ways of sampling too, which come in `extra`."""
    request, dialect = draft.request, draft.dialect
    temperature, extra = request.temperature, request.extra
    if temperature is None and not extra:
        return
    if temperature is not None and not (isinstance(temperature, int | float) and 0 <= temperature < math.inf):
        raise draft.refusal(f"temperature must be a number from 0 up, not {temperature!r}.")
    if dialect.temperature == "never" or (dialect.temperature == "without_reasoning" and reasoning):
        when = "" if dialect.temperature == "never" else " while it reasons"
        given = {"temperature": temperature, **{name: extra.pop(name, None) for name in _OTHER_SAMPLING if extra}}
        for name in (name for name, value in given.items() if value is not None):
            draft.note(f"{name} was dropped: this model takes none{when}")
        request.temperature = None
    elif temperature and dialect.max_temperature is not None and temperature > dialect.max_temperature:
        draft.note(f"temperature was lowered to this model's limit of {dialect.max_temperature}")
        request.temperature = dialect.max_temperature


def fit_stop(draft: Draft) -> None:
    request, dialect = draft.request, draft.dialect
    if not request.stop:
        return
    stops = [stop for stop in request.stop if stop]
    request.stop = [stop for stop in stops if dialect.blank_stops or not stop.isspace()][: dialect.max_stop_sequences]
    sent = set(request.stop)
    draft.local_stops = [stop for stop in stops if stop not in sent]
    if draft.local_stops:
        draft.note(f"seamreach itself watched for {len(draft.local_stops)} stop sequences that this model cannot take")


def fit_output(draft: Draft) -> None:
    request, dialect = draft.request, draft.dialect
    if request.output is None:
        return
    from seamreach.llm.output import wire_schema

    try:
        schema = wire_schema(request.output)
    except SeamreachError as error:
        raise draft.refusal(f"output: {error}") from None
    support = dialect.structured_output if dialect.output_with_tools or not request.tools else "prompt"
    if support in ("schema", "strict_schema"):
        from seamreach.llm.fitting.schemas import narrowed

        draft.output_schema = narrowed(schema, draft) if support == "strict_schema" else schema
    if draft.output_schema is None:
        draft.json_mode = support == "json"
        draft.note("this model cannot enforce the output schema, so it was given as an instruction")
        instruction = "Give your final answer as one JSON value, with no other text, that follows this JSON Schema:"
        parts = (request.system, f"{instruction}\n{msgspec.json.encode(schema).decode()}")
        request.system = "\n\n".join(filter(None, parts))
