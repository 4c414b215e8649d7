"""The sources that an answer cites, read from each protocol's citations and written for each client's."""

from typing import Any

from seamreach.llm.messages import Source
from seamreach.llm.wire.parts import Json

MESSAGES, RESPONSES = "anthropic", "openai-responses"


def from_citation(citation: Json, start: int, end: int) -> Source:
    """Anthropic's, which is about the whole of its block."""
    url, title = _text(citation, "url", "source"), _text(citation, "title", "document_title")
    return Source(start, end, url, title, _text(citation, "cited_text"), MESSAGES, citation)


def from_annotation(annotation: Json, offset: int, protocol: str | None = None) -> Source:
    """OpenAI's, whose positions count from `offset`. Chat Completions has the same fields, one level down."""
    fields = inner if isinstance(inner := annotation.get("url_citation"), dict) else annotation
    start, end = (offset + _position(fields, name) for name in ("start_index", "end_index"))
    url, title = _text(fields, "url"), _text(fields, "title", "filename")
    return Source(start, end, url, title, _text(fields, "content", "snippet"), protocol, annotation if protocol else {})


def as_citation(source: Source) -> Json | None:
    if source.protocol == MESSAGES:
        return source.data
    if not source.url:
        return None
    fields = {"url": source.url, "title": source.title, "cited_text": source.quote or "", "encrypted_index": ""}
    return {"type": "web_search_result_location", **fields}


def as_annotation(source: Source, offset: int) -> Json | None:
    """For a Responses message whose text begins at `offset`."""
    if source.protocol == RESPONSES:
        span = _span(source, offset) | {"index": max(source.start - offset, 0)}
        return source.data | {name: position for name, position in span.items() if name in source.data}
    return {"type": "url_citation", **url_citation(source, offset)} if source.url else None


def url_citation(source: Source, offset: int = 0) -> Json:
    """OpenAI has no field for the source's own words, so they go in OpenRouter's."""
    quote = {"content": source.quote} if source.quote else {}
    return {"url": source.url, "title": source.title or "", **_span(source, offset), **quote}


def _span(source: Source, offset: int) -> Json:
    return {"start_index": max(source.start - offset, 0), "end_index": max(source.end - offset, 0)}


def _position(fields: Json, name: str) -> int:
    position: Any = fields.get(name, fields.get("index"))
    return position if type(position) is int and 0 <= position < 1 << 32 else 0


def _text(fields: Json, *names: str) -> str | None:
    return next((value for name in names if isinstance(value := fields.get(name), str)), None)
