"""The model endpoints: unmodified OpenAI, Anthropic and Gemini clients, through the same seam as the library."""

from dataclasses import replace

from starlette.routing import Route
from starlette.types import ASGIApp

from seamreach.llm.endpoints.table import EMBEDDINGS, ENDPOINTS, RERANK
from seamreach.llm.wire.gemini.incoming import counted_request
from seamreach.runtime.gateway import Gateway
from seamreach.server.models import stored
from seamreach.server.models.endpoint import ModelEndpoint
from seamreach.server.models.gemini import STREAM, GeminiMethods
from seamreach.server.models.listing import ContextWindow, CountTokens, ListModels
from seamreach.server.models.operations import OperationEndpoint
from seamreach.server.models.protocols import CHAT, GEMINI, MESSAGES, OWN, RESPONSES


def hot(gateway: Gateway) -> dict[str, ASGIApp]:
    return {
        "/v1/chat/completions": ModelEndpoint(gateway, CHAT),
        "/v1/responses": ModelEndpoint(gateway, RESPONSES),
        "/v1/messages": ModelEndpoint(gateway, MESSAGES),
        "/v1/messages/count_tokens": CountTokens(gateway, MESSAGES),
        "/v1/responses/input_tokens": CountTokens(gateway, RESPONSES),
        "/v1/stream": ModelEndpoint(gateway, OWN),
        "/v1/context_window": ContextWindow(gateway, OWN),
        **{f"/v1{each.path}": OperationEndpoint(gateway, each, CHAT) for each in ENDPOINTS},
        **{f"/v1/seam{each.path}": OperationEndpoint(gateway, each, OWN) for each in (EMBEDDINGS, RERANK)},
    }


def routes(gateway: Gateway) -> list[Route]:
    generate = ModelEndpoint(gateway, GEMINI)
    methods: dict[str, ASGIApp] = {
        "generateContent": generate,
        STREAM: generate,
        "countTokens": CountTokens(gateway, replace(GEMINI, unwrap=counted_request)),
        "embedContent": OperationEndpoint(gateway, EMBEDDINGS, GEMINI, "gemini-one"),
        "batchEmbedContents": OperationEndpoint(gateway, EMBEDDINGS, GEMINI, "gemini"),
    }
    versions = ("v1", "v1beta")  # Google's SDKs differ in which they use.
    listings = [f"/{version}/models{name}" for version in versions for name in ("", "/{name:path}")]
    return [
        *stored.routes(gateway),
        *(Route(path, ListModels(gateway), methods=["GET"]) for path in listings),
        *(Route(f"/{each}/models/{{name:path}}", GeminiMethods(methods), methods=["POST"]) for each in versions),
    ]
