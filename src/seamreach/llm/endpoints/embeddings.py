"""Embeddings between the forms of clients and providers, with batches split to a provider's limits.

A vector's digits are never parsed, unless a client wants base64 from a provider that has none.
"""

import base64
import re
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from seamreach.core import exact_json
from seamreach.llm.endpoints.request import Fields, items_of, read_fields
from seamreach.llm.endpoints.table import tokens_in
from seamreach.llm.providers import Target
from seamreach.llm.request import Json
from seamreach.llm.serialize import bad_field

MAX_INPUTS = 16_384
TOKEN_MARGIN = 2
"""Code and numbers can take twice the tokens that we estimate, and a batch must stay under the provider's limit."""

_VECTOR = re.compile(rb'"(?:embedding|values)"\s*:\s*(?:(\[)\s*[-\d]|")')
_raw_list = msgspec.json.Decoder(list[Raw]).decode
_floats = msgspec.json.Decoder(list[float]).decode

# Options travel under these three names, and tasks under Gemini's.
_OPTIONS = {
    **dict.fromkeys(("dimensions", "output_dimension", "outputDimensionality", "output_dimensionality"), "dimensions"),
    **dict.fromkeys(("input_type", "taskType", "task_type"), "task"),
    "title": "title",
}
_TASKS = {
    **dict.fromkeys(("query", "search_query"), "RETRIEVAL_QUERY"),
    **dict.fromkeys(("document", "passage", "search_document"), "RETRIEVAL_DOCUMENT"),
}
_QUERIES = ("RETRIEVAL_QUERY", "CODE_RETRIEVAL_QUERY", "QUESTION_ANSWERING", "FACT_VERIFICATION")


class Input(NamedTuple):
    """One text to embed, in no provider's form."""

    text: str
    options: Json


class Batch(NamedTuple):
    """The body of one request to a provider, and the number of vectors that its answer must hold."""

    body: Json
    inputs: int


class Plan(NamedTuple):
    """How one provider is asked for a client's embeddings."""

    path: str
    batches: list[Batch]
    join: Callable[[Sequence[bytes], int], bytes]
    """Makes the client's answer from the provider's, in order, and from their tokens."""
    count: Callable[[Json], int]
    """How many vectors one of the provider's answers holds."""


@dataclass(frozen=True, kw_only=True)
class ProviderForm:
    """How one kind of provider takes texts and gives vectors."""

    path: str
    max_inputs: int
    max_tokens: int | None = None
    names: Mapping[str, str]
    """Its names for the options that it has."""
    tasks: Mapping[str, str] | None = None
    """Its names for the tasks, where they are not Gemini's."""
    write: Callable[[str, list[str], Json], Json]
    """Makes a body from the model, the texts and their options."""
    vectors: str
    """The dotted path to the vectors in an answer. A `*` stands for each item of a list."""
    relays: tuple[str, ...] = ()
    """The clients' forms that it takes as they are."""
    defaults: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ClientForm:
    """How one kind of client asks for embeddings and takes its vectors."""

    inputs: str
    """The field that holds the inputs."""
    read: Callable[[Fields], list[Input]]
    write: Callable[[list[Raw], Fields, str, int], Json]
    """Makes the answer from the vectors, the request, the model and the tokens."""
    addressed: Callable[[Json, str], Json]
    """A relayed body, with the provider's name for the model."""
    results: str
    """The field of an answer that lists the vectors."""


def plan(form: str, fields: Fields, target: Target, notices: list[str]) -> Plan:
    """Raises `SeamreachError` for a request that this provider cannot be asked."""
    dialect, client, provider = target.dialect, CLIENT_FORMS[form], _form_of(target)
    path = dialect.paths.get("embeddings", provider.path)
    split = partial(
        _split,
        most=dialect.max_batch_inputs or provider.max_inputs,
        tokens=dialect.max_batch_tokens or provider.max_tokens,
    )
    items = items_of(fields.get(client.inputs))
    if not items:
        raise bad_field(client.inputs, "give at least one input.")
    if len(items) > MAX_INPUTS:
        raise bad_field(client.inputs, f"one request takes up to {MAX_INPUTS:,} inputs. Send several requests.")
    # An alias's default may have OpenAI's name, which Gemini would refuse.
    if form not in provider.relays or (form != "openai" and "dimensions" in fields):
        inputs = client.read(fields)
        batches = [
            Batch(_written(provider, target.model, inputs[start:end], notices), end - start)
            for start, end in split(items, groups=[each.options for each in inputs])
        ]

        def translate(answers: Sequence[bytes], tokens: int) -> bytes:
            vectors = [vector for answer in answers for vector in _vectors(Raw(answer), provider.vectors.split("."))]
            return exact_json.encode(client.write(vectors, fields, target.model, tokens))

        return Plan(path, batches, translate, partial(_count, provider.vectors.split(".")))
    if len(spans := list(split(items))) > 1:
        batches = [Batch({**fields, client.inputs: items[start:end]}, end - start) for start, end in spans]
    else:
        batches = [Batch(dict(fields), len(items))]
    batches = [Batch(client.addressed(body, target.model), inputs) for body, inputs in batches]
    if form == "gemini-one":
        return Plan(
            path.replace(":batchEmbedContents", ":embedContent"), batches, _only, partial(_count, ["embedding"])
        )
    join = partial(_joined, client.results) if len(batches) > 1 else _only
    return Plan(path, batches, join, partial(_count, [client.results, "*"]))


def outline(answer: bytes) -> bytes:
    """The answer with its vectors emptied. Finding their ends is many times quicker than parsing them."""
    kept, position = [], 0
    while found := _VECTOR.search(answer, position):
        kept.append(answer[position : found.end(1) if found[1] else found.end()])
        if (position := answer.find(b"]" if found[1] else b'"', found.end())) < 0:
            return b""
    return b"".join([*kept, answer[position:]])


def is_same_model(one: Target, other: Target) -> bool:
    """Whether their vectors can share an index. A reseller may put the maker's name before the model's."""
    first, second = ((each.dialect.base_model or each.model).casefold() for each in (one, other))
    return first == second or first.endswith(f"/{second}") or second.endswith(f"/{first}")


def _form_of(target: Target) -> ProviderForm:
    protocol = target.protocol.name
    by_protocol = "titan" if protocol == "bedrock" else "gemini" if protocol == "gemini" else "openai"
    return PROVIDER_FORMS[target.dialect.embedding_form or by_protocol]


def _split(
    items: list[Raw], *, most: int, tokens: int | None, groups: Sequence[object] = ()
) -> Iterator[tuple[int, int]]:
    """The start and end of each batch. A batch also ends where the inputs' options change."""
    is_small = tokens is None or sum(map(len, items)) <= tokens  # No token is shorter than a byte.
    start = used = 0
    for position, item in enumerate(items):
        size = 0 if is_small else tokens_in(item) * TOKEN_MARGIN
        is_full = position - start >= most or used + size > (tokens or 0)
        if position > start and (is_full or (groups and groups[position] != groups[start])):
            yield start, position
            start, used = position, 0
        used += size
    yield start, len(items)


def _written(form: ProviderForm, model: str, inputs: list[Input], notices: list[str]) -> Json:
    """An option that we do not know is passed on. One that we know the provider to lack is dropped, with a notice."""
    options = dict(form.defaults)
    for name, value in inputs[0].options.items():
        if name == "task":
            task = _TASKS.get(str(value), str(value).upper())
            value = task if form.tasks is None else form.tasks.get(task)
        if name not in ("dimensions", "task", "title", "user"):
            options[name] = value
        elif name in form.names and value is not None:
            options[form.names[name]] = value
        elif name != "user" and (notice := f"the {name} was dropped: this model has no such option") not in notices:
            notices.append(notice)
    return form.write(model, [each.text for each in inputs], options)


def _vectors(node: Raw, path: list[str]) -> list[Raw]:
    if not path:
        if memoryview(node)[0] != ord("["):
            raise ValueError("a vector is not a list of numbers")
        return [node]
    if path[0] != "*":
        return _vectors(read_fields(node)[path[0]], path[1:])
    items = _raw_list(node)
    if path[1:] == ["embedding"]:  # OpenAI's form may list its vectors in any order.
        items.sort(key=lambda item: int(bytes(read_fields(item).get("index", b"0"))))
    return [vector for item in items for vector in _vectors(item, path[1:])]


def _count(path: list[str], node: Any) -> int:
    if not path:
        return node is not None
    if path[0] == "*":
        return sum(_count(path[1:], item) for item in node) if isinstance(node, list) else 0
    return _count(path[1:], node.get(path[0])) if isinstance(node, dict) else 0


def _only(answers: Sequence[bytes], tokens: int) -> bytes:
    return answers[0]


def _joined(results: str, answers: Sequence[bytes], tokens: int) -> bytes:
    """The first answer, with the vectors of all, numbered through, and the sum of their usage."""
    documents = [read_fields(answer) for answer in answers]
    items: list[Json] = []
    for document in documents:
        part: list[Json] = [dict(read_fields(item)) for item in _raw_list(document[results])]
        if all("index" in item for item in part):
            part.sort(key=lambda item: int(bytes(item["index"])))
            part = [item | {"index": position} for position, item in enumerate(part, len(items))]
        items += part
    sums = {
        name: _summed([exact_json.decode(document.get(name, b"null")) for document in documents])
        for name in documents[0].keys() & {"usage", "usageMetadata"}
    }
    return exact_json.encode({**documents[0], results: items, **sums})


def _summed(values: list[Any]) -> Any:
    first = values[0]
    if all(isinstance(value, dict) for value in values):
        return {name: _summed([value.get(name) for value in values]) for name in first}
    if all(isinstance(value, list) for value in values):
        return [item for value in values for item in value]
    is_number = all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)
    return sum(values) if is_number else first


def _options(fields: Mapping[str, Any], *, besides: tuple[str, ...]) -> Json:
    return {
        _OPTIONS.get(name, name): value for name, value in fields.items() if name not in besides and value is not None
    }


def _read_openai(fields: Fields) -> list[Input]:
    given = {name: exact_json.decode(value) for name, value in fields.items()}
    texts = [given["input"]] if isinstance(given["input"], str) else given["input"]
    if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
        problem = "this model takes only text, and token ids or other inputs cannot be translated for it."
        raise bad_field("input", f"{problem} Send strings. In LangChain, set check_embedding_ctx_length=False.")
    if given.get("encoding_format") not in (None, "float", "base64"):
        raise bad_field("encoding_format", "this model's vectors come only as float or base64.")
    options = _options(given, besides=("model", "input", "encoding_format"))
    return [Input(text, options) for text in texts]


def _write_openai(vectors: list[Raw], fields: Fields, model: str, tokens: int) -> Json:
    as_base64 = exact_json.decode(fields.get("encoding_format", b"null")) == "base64"
    data = [
        {"object": "embedding", "index": index, "embedding": _packed(vector) if as_base64 else vector}
        for index, vector in enumerate(vectors)
    ]
    return {"object": "list", "data": data, "model": model, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}


def _packed(vector: Raw) -> str:
    numbers = _floats(vector)
    return base64.b64encode(struct.pack(f"<{len(numbers)}f", *numbers)).decode()


def _read_gemini_one(fields: Fields) -> list[Input]:
    given = {name: exact_json.decode(value) for name, value in fields.items()}
    parts = content.get("parts") if isinstance(content := given.get("content"), dict) else None
    texts = [part.get("text") if isinstance(part, dict) else None for part in parts] if isinstance(parts, list) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise bad_field("content.parts", "this model takes only text. Give each part a `text`.")
    config = given.pop("embedContentConfig", None) or given.pop("embed_content_config", None)
    options = _options(given | (config if isinstance(config, dict) else {}), besides=("model", "content"))
    return [Input("\n".join(map(str, texts)), options)]


def _read_gemini(fields: Fields) -> list[Input]:
    shared = {name: value for name, value in fields.items() if name != "requests"}
    return [each for item in items_of(fields["requests"]) for each in _read_gemini_one(shared | read_fields(item))]


def _address_gemini(body: Json, model: str) -> Json:
    name = _gemini_name(model)
    items = items_of(body["requests"]) if isinstance(body["requests"], Raw) else body["requests"]
    requests = [{**read_fields(item), "model": name} for item in items]
    return body | {"requests": requests} | ({"model": name} if "model" in body else {})


def _gemini_name(model: str) -> str:
    return f"models/{model.removeprefix('models/')}"


def _content(text: str) -> Json:
    return {"content": {"parts": [{"text": text}]}}


def _write_vertex(model: str, texts: list[str], options: Json) -> Json:
    own = {name: options.pop(name) for name in ("task_type", "title") if name in options}
    return {"instances": [{"content": text, **own} for text in texts], "parameters": options}


CLIENT_FORMS = {
    "openai": ClientForm(
        inputs="input",
        read=_read_openai,
        write=_write_openai,
        addressed=lambda body, model: body | {"model": model},
        results="data",
    ),
    "gemini": ClientForm(
        inputs="requests",
        read=_read_gemini,
        write=lambda vectors, _, __, tokens: {
            "embeddings": [{"values": vector} for vector in vectors],
            "usageMetadata": {"promptTokenCount": tokens},
        },
        addressed=_address_gemini,
        results="embeddings",
    ),
    "gemini-one": ClientForm(
        inputs="content",
        read=_read_gemini_one,
        write=lambda vectors, _, __, tokens: {
            "embedding": {"values": vectors[0]},
            "usageMetadata": {"promptTokenCount": tokens},
        },
        addressed=lambda body, model: body | {"model": _gemini_name(model)},
        results="embedding",
    ),
}

_GEMINI_NAMES = {"dimensions": "outputDimensionality", "task": "taskType", "title": "title"}
_VERTEX_MODEL = "/v1beta1/projects/{project}/locations/{region}/publishers/google/models/{model}"
_OPENAI = ProviderForm(
    path="/embeddings",
    max_inputs=2048,
    names={"dimensions": "dimensions"},
    write=lambda model, texts, options: {**options, "input": texts, "model": model},
    vectors="data.*.embedding",
    relays=("openai",),
)
_BEDROCK_COHERE = ProviderForm(
    path="/model/{model}/invoke",
    max_inputs=96,
    names={"dimensions": "output_dimension", "task": "input_type"},
    tasks={
        **dict.fromkeys(_QUERIES, "search_query"),
        "RETRIEVAL_DOCUMENT": "search_document",
        "CLASSIFICATION": "classification",
        "CLUSTERING": "clustering",
    },
    write=lambda model, texts, options: {**options, "texts": texts, "embedding_types": ["float"]},
    vectors="embeddings.float.*",
    defaults={"input_type": "search_document"},  # Cohere refuses a request without one.
)
PROVIDER_FORMS = {
    "openai": _OPENAI,
    "voyage": replace(
        _OPENAI,
        max_inputs=1000,
        max_tokens=120_000,
        names={"dimensions": "dimensions", "task": "input_type"},
        tasks={**dict.fromkeys(_QUERIES, "query"), "RETRIEVAL_DOCUMENT": "document"},
    ),
    "gemini": ProviderForm(
        path="/v1beta/models/{model}:batchEmbedContents",
        max_inputs=100,
        names=_GEMINI_NAMES,
        write=lambda model, texts, options: {
            "requests": [{**options, **_content(text), "model": _gemini_name(model)} for text in texts]
        },
        vectors="embeddings.*.values",
        relays=("gemini", "gemini-one"),
    ),
    "vertex": ProviderForm(
        path=f"{_VERTEX_MODEL}:predict",
        max_inputs=250,
        max_tokens=20_000,
        names=_GEMINI_NAMES | {"task": "task_type"},
        write=_write_vertex,
        vectors="predictions.*.embeddings.values",
    ),
    "vertex-gemini": ProviderForm(
        path=f"{_VERTEX_MODEL}:embedContent",
        max_inputs=1,
        names=_GEMINI_NAMES,
        write=lambda model, texts, options: {**_content(texts[0]), "embedContentConfig": options},
        vectors="embedding.values",
    ),
    "titan": ProviderForm(
        path="/model/{model}/invoke",
        max_inputs=1,
        names={"dimensions": "dimensions"},
        write=lambda model, texts, options: {**options, "inputText": texts[0]},
        vectors="embedding",
    ),
    "bedrock-cohere": _BEDROCK_COHERE,
    "cohere": replace(
        _BEDROCK_COHERE,
        path="/v2/embed",
        write=lambda model, texts, options: _BEDROCK_COHERE.write(model, texts, options) | {"model": model},
    ),
}
