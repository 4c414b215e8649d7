"""Google's form of a URL, in which the path names the model and the method, and the query may hold the key."""

from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from seamreach.server.asgi import headers_of

STREAM = "streamGenerateContent"


def move_key_to_header(scope: Scope) -> None:
    """Takes `?key=` out of the URL, so that nothing that later reports the request can show it."""
    query = parse_qsl(scope["query_string"].decode("latin-1"), keep_blank_values=True)
    if keys := [value for name, value in query if name == "key"]:
        scope["query_string"] = urlencode([pair for pair in query if pair[0] != "key"]).encode()
        headers_of(scope).setdefault(b"x-goog-api-key", keys[0].encode())


class GeminiMethods:
    """Calls a model's method in Gemini's protocol, such as `smart:generateContent`."""

    def __init__(self, methods: Mapping[str, ASGIApp]) -> None:
        self._methods = methods

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        model, _, method = scope["path_params"]["name"].rpartition(":")  # A model's name may hold colons too.
        if not model or method not in self._methods:
            raise HTTPException(404)
        scope["path_params"] = {"model": model, "stream": method == STREAM}
        if method == STREAM and b"alt=sse" not in scope["query_string"].split(b"&"):
            send = _JsonArray(send)
        await self._methods[method](scope, receive, send)


class _JsonArray:
    """Sends a stream's events as the members of one JSON array, as Google does without `alt=sse`."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._is_stream = False
        self._before = b"["

    async def __call__(self, message: Message) -> None:
        if message["type"] == "http.response.start" and message["status"] == 200:
            self._is_stream = True
            others = [header for header in message["headers"] if header[0] != b"content-type"]
            message["headers"] = [(b"content-type", b"application/json"), *others]
        elif self._is_stream:
            pieces = []
            for line in message["body"].splitlines():  # Each write holds whole events, each on one line.
                if line.startswith(b"data: "):
                    pieces += [self._before, line.removeprefix(b"data: ")]
                    self._before = b",\r\n"
            message["body"] = b"".join(pieces) + (b"\n" if message["more_body"] else b"]")
        await self._send(message)
