"""The answer to a model's client that asks for a route which the gateway does not serve."""

import re

from starlette.responses import Response
from starlette.types import Scope

from seamreach.llm.chunks import Failure
from seamreach.server.asgi import headers_of
from seamreach.server.models.answers import failed
from seamreach.server.models.protocols import CHAT, GEMINI, MESSAGES, ClientProtocol

_OWN_PATHS = ("/v1/invoke", "/v1/batch", "/v1/actions", "/v1/calls", "/v1/exports", "/admin", "/mcp")
_GEMINI_PATH = re.compile(r"^/v1(beta|alpha)/|^/upload/|GenerateContent|^/v1/models/.*:\w+(Content|Contents|Tokens)$")
_UNMETERED = "as the gateway cannot meter their cost"
_NO_FILES = "Gemini's files and caches are not kept. Send the content in the request."
# By a part of the path: why it is not served, and what to do instead.
_REASONS = {
    ("/batches", ":batchGenerateContent", ":asyncBatchEmbedContent"): (
        f"Batches are refused, {_UNMETERED}. Send each request on its own."
    ),
    ("/realtime", "BidiGenerateContent"): f"Realtime sessions are refused, {_UNMETERED}. Stream an answer instead.",
    ("/cancel",): f"Background responses are refused, {_UNMETERED}. Stream the response instead.",
    ("/v1/responses/compact",): "Ask for compaction in a request's `context_management` instead.",
    ("/v1/containers",): "A container is made by a tool, with `container: {type: auto}` and the `file_ids` for it.",
    ("/upload/", "/v1beta/files", "/cachedContents"): _NO_FILES,
}
_ADVICE = "Check the base URL: for OpenAI clients it ends in /v1, and for others not. /openapi.json lists the routes."


def unserved_message(method: str, path: str) -> str:
    reason = next((reason for parts, reason in _REASONS.items() if any(part in path for part in parts)), _ADVICE)
    return f"This gateway does not serve {method} {path[:200]}. {reason}"


def client_of(scope: Scope, path: str) -> ClientProtocol | None:
    """The protocol of a model's client, by its path or its headers. None for any other caller."""
    headers = headers_of(scope)
    if path.startswith(_OWN_PATHS) and "/batches" not in path:
        return None
    if b"x-goog-api-key" in headers or _GEMINI_PATH.search(path):
        return GEMINI
    if b"anthropic-version" in headers or "/v1/messages" in path:
        return MESSAGES
    return CHAT if path.startswith("/v1/") or b"x-stainless-lang" in headers else None


def gemini_files_refusal(scope: Scope, path: str) -> Response | None:
    """Google's SDKs may ask for their files at OpenAI's path, where they would misread the answer."""
    if path.startswith("/v1/files") and b"x-goog-api-key" in headers_of(scope):
        return unserved_response(GEMINI, 404, f"This gateway does not serve Gemini's /v1/files. {_NO_FILES}")
    return None


def unserved_response(protocol: ClientProtocol, status: int, message: str) -> Response:
    answer = failed(
        protocol.encoder, Failure("not_found", message), 0, {"code": "unknown_url"} if protocol is CHAT else None
    )
    return Response(answer.body, status, answer.headers)
