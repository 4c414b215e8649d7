"""The scripted provider's embeddings and rankings. They need no script: texts that share words come out alike."""

import math
import re
from hashlib import blake2b

import msgspec
from msgspec import Raw

from seamreach.llm.endpoints.embedding_forms import CLIENT_FORMS
from seamreach.llm.endpoints.request import read_fields
from seamreach.llm.request import Json

DIMENSIONS = 256

ROUTES = {
    "/v1/embeddings": "openai",
    "/v1/rerank": "rerank",
    "/v1beta/models/{model}:batchEmbedContents": "gemini",
    "/v1beta/models/{model}:embedContent": "gemini-one",
    "/model/{model}/invoke": "bedrock",
}
"""Each with the form of its requests."""


def vector_of(text: str, dimensions: int | None = None) -> list[float]:
    """A vector of length 1, to which each word adds at a place of its own."""
    vector = [0.0] * (dimensions or DIMENSIONS)
    for word in _words(text):
        vector[int.from_bytes(blake2b(word.encode(), digest_size=4).digest()) % len(vector)] += 1
    length = math.hypot(*vector)
    return [number / length for number in vector]


def answer(form: str, body: Json) -> Json:
    """Each word counts as one token."""
    if form == "rerank":
        return _ranking(body)
    if form == "bedrock" and "texts" in body:
        return {"embeddings": {"float": [vector_of(text, body.get("output_dimension")) for text in body["texts"]]}}
    if form == "bedrock":
        text = body["inputText"]
        return {"embedding": vector_of(text, body.get("dimensions")), "inputTextTokenCount": len(_words(text))}
    if isinstance(given := body.get("input"), list) and given:  # Token ids count as words.
        body = body | {"input": [str(each) for each in ([given] if isinstance(given[0], int) else given)]}
    client, fields = CLIENT_FORMS[form], read_fields(msgspec.json.encode(body))
    inputs = client.read(fields)
    vectors = [Raw(msgspec.json.encode(vector_of(text, options.get("dimensions")))) for text, options in inputs]
    return client.write(vectors, fields, body.get("model", ""), sum(len(_words(text)) for text, _ in inputs))


def _ranking(body: Json) -> Json:
    query, documents = vector_of(body["query"]), [str(document) for document in body["documents"]]
    scores = [sum(a * b for a, b in zip(query, vector_of(document), strict=True)) for document in documents]
    best = sorted(range(len(scores)), key=lambda index: -scores[index])[: body.get("top_n")]
    results = [{"index": index, "relevance_score": scores[index]} for index in best]
    return {
        "results": results,
        "usage": {"total_tokens": sum(len(_words(text)) for text in [body["query"], *documents])},
    }


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", text.casefold()) or [""]
