"""The forms in which clients ask for embeddings, and in which providers take texts and give vectors."""

import base64
import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from seamreach.core import exact_json
from seamreach.llm.endpoints.request import Fields, items_of, read_fields
from seamreach.llm.request import Json
from seamreach.llm.serialize import bad_field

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


def provider_body(form: ProviderForm, model: str, inputs: list[Input], notices: list[str]) -> Json:
    """An option that we do not know is passed on. One that we know the provider to lack is dropped, with a notice."""
    options = dict(form.defaults)
    for name, value in inputs[0].options.items():
        if name == "task":
            task = _task(value)
            value = task if form.tasks is None else form.tasks.get(task)
        if name not in ("dimensions", "task", "title", "user"):
            options[name] = value
        elif name in form.names and value is not None:
            options[form.names[name]] = value
        elif name != "user" and (notice := f"the {name} was dropped: this model has no such option") not in notices:
            notices.append(notice)
    return form.write(model, [each.text for each in inputs], options)


def shapes_vectors(name: str) -> bool:
    """Whether this field of a request changes the vectors that a model gives."""
    return name in _OPTIONS


def with_defaults(form: str, fields: Fields, defaults: Json) -> Fields:
    """The client's fields over an alias's defaults, which are put in the client's names and places."""
    if form == "openai":
        return read_fields(exact_json.encode(defaults)) | fields
    options = _options(defaults, besides=("model", "user", "encoding_format"))
    if "task" in options:
        options["task"] = _task(options["task"])

    def filled(request: Fields) -> Json:
        given = _gemini_options(fields | request)
        return request | {_GEMINI_NAMES.get(name, name): options[name] for name in options if name not in given}

    if form == "gemini-one":
        return read_fields(exact_json.encode(filled(fields)))
    requests = [filled(read_fields(item)) for item in items_of(fields["requests"])]
    return fields | {"requests": Raw(exact_json.encode(requests))}


def lengths_asked(form: str, fields: Fields) -> int:
    """How many different lengths the vectors may have. In Gemini's form, each input has its own."""
    requests = items_of(fields["requests"]) if form == "gemini" else ()
    return len({str(_gemini_options(fields | read_fields(item)).get("dimensions")) for item in requests}) or 1


def _task(name: object) -> str:
    return _TASKS.get(str(name), str(name).upper())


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


def _gemini_options(fields: Fields) -> Json:
    given = {name: exact_json.decode(value) for name, value in fields.items() if name not in ("content", "requests")}
    config = given.pop("embedContentConfig", None) or given.pop("embed_content_config", None)
    return _options(given | (config if isinstance(config, dict) else {}), besides=("model",))


def _read_gemini_one(fields: Fields) -> list[Input]:
    content = exact_json.decode(fields.get("content", b"null"))
    parts = content.get("parts") if isinstance(content, dict) else None
    texts = [part.get("text") if isinstance(part, dict) else None for part in parts] if isinstance(parts, list) else []
    if not texts or not all(isinstance(text, str) for text in texts):
        raise bad_field("content.parts", "this model takes only text. Give each part a `text`.")
    return [Input("\n".join(map(str, texts)), _gemini_options(fields))]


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
