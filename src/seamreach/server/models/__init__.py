"""The model endpoints: unmodified OpenAI, Anthropic and Gemini clients, through the same seam as the library."""

from starlette.routing import Route
from starlette.types import ASGIApp

from seamreach.runtime.gateway import Gateway
from seamreach.server.models.endpoint import ModelEndpoint
from seamreach.server.models.gemini import STREAM, GeminiMethods
from seamreach.server.models.listing import ContextWindow, CountTokens, ListModels
from seamreach.server.models.protocols import CHAT, GEMINI, MESSAGES, OWN, RESPONSES


def hot(gateway: Gateway) -> dict[str, ASGIApp]:
    return {
        "/v1/chat/completions": ModelEndpoint(gateway, CHAT),
        "/v1/responses": ModelEndpoint(gateway, RESPONSES),
        "/v1/messages": ModelEndpoint(gateway, MESSAGES),
        "/v1/messages/count_tokens": CountTokens(gateway),
        "/v1/stream": ModelEndpoint(gateway, OWN),
        "/v1/context_window": ContextWindow(gateway),
    }


def routes(gateway: Gateway) -> list[Route]:
    generate = ModelEndpoint(gateway, GEMINI)
    methods = {"generateContent": generate, STREAM: generate}
    listings = [f"/{version}/models{name}" for version in ("v1", "v1beta") for name in ("", "/{name:path}")]
    return [
        *(Route(path, ListModels(gateway), methods=["GET"]) for path in listings),
        Route("/v1beta/models/{name:path}", GeminiMethods(methods), methods=["POST"]),
    ]
