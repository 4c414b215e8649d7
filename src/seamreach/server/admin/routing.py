"""What every operator's route does: check the level, read the request, and answer in JSON that is never cached."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from seamreach.core import exact_json
from seamreach.governance.access.callers import Operator
from seamreach.governance.access.settings import Level
from seamreach.reach.errors import ReachError
from seamreach.runtime.gateway import Gateway
from seamreach.runtime.operations.changes import Author
from seamreach.server.asgi import json_response, read_body
from seamreach.server.auth import require_operator

T = TypeVar("T")

MAX_BODY_BYTES = 16_000


@dataclass(frozen=True)
class Asked:
    gateway: Gateway
    request: Request
    operator: Operator

    def __getitem__(self, name: str) -> str:
        value: str = self.request.path_params[name]
        if "\0" in value or len(value) > 512:
            raise ReachError("not_found", f"Nothing has such a {name}.")
        return value

    def query(self, kind: type[T]) -> T:
        try:
            return msgspec.convert(dict(self.request.query_params), kind, strict=False)
        except msgspec.ValidationError as error:
            raise ReachError("invalid_request", f"The query is not valid: {str(error)[:300]}.") from None

    async def body(self, kind: type[T], *, advice: str = "") -> T:
        try:
            return exact_json.decoder(kind)(await read_body(self.request.receive, MAX_BODY_BYTES) or b"{}")
        except (ValueError, RecursionError) as error:
            raise ReachError(
                "invalid_request", f"The request is not valid: {str(error)[:300]}. {advice}".strip()
            ) from None

    @property
    def author(self) -> Author:
        return Author(self.operator.name, "http")


Handler = Callable[[Asked], Awaitable[Any]]


def operator_route(
    gateway: Gateway, path: str, handler: Handler, *, post: Level | None = None, level: Level = "viewer"
) -> Route:
    """A GET for `level`, or a POST for the level `post`."""

    @wraps(handler)
    async def endpoint(request: Request) -> Response:
        operator = await require_operator(request.scope, gateway.snapshot.directory, at_least=post or level)
        answer = await handler(Asked(gateway, request, operator))
        response = answer if isinstance(answer, Response) else json_response(answer)
        response.headers.update({"cache-control": "no-store", "x-content-type-options": "nosniff"})
        return response

    return Route(path, endpoint, methods=["POST" if post else "GET"])
