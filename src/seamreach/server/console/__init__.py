"""The web console: static files that hold no data. The page asks the admin API, with the key that its user gives it."""

from functools import cache
from pathlib import Path

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route

from seamreach.runtime.gateway import Gateway

_FOLDER = Path(__file__).with_name("static")
# Not the machine's own table, which on Windows may call a script plain text.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "content-security-policy": _POLICY,
    "cross-origin-opener-policy": "same-origin",
    "referrer-policy": "no-referrer",
    "x-content-type-options": "nosniff",
    "cache-control": "no-cache",
}
_read = cache(Path.read_bytes)


def routes(gateway: Gateway) -> list[Route]:
    files = {path.relative_to(_FOLDER).as_posix(): path for path in _FOLDER.rglob("*") if path.suffix in _TYPES}

    async def console(request: Request) -> Response:
        """The web console."""
        path = files.get(request.path_params.get("file", "index.html"))
        if path is None:
            raise HTTPException(404)
        return Response(_read(path), media_type=_TYPES[path.suffix], headers=_HEADERS)

    async def root(request: Request) -> Response:
        """Leads a browser to the console."""
        return RedirectResponse("console/")  # relative, so that it holds under any prefix

    return [Route("/", root), Route("/console/", console), Route("/console/{file:path}", console)]
