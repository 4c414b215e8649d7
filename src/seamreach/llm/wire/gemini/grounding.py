"""What Gemini says of the searches and sources behind an answer. It comes late, and counts in bytes."""

from collections.abc import Iterator
from itertools import pairwise

import msgspec

from seamreach.llm.messages import Source


class _Page(msgspec.Struct):
    uri: str | None = None
    title: str | None = None


class _Found(msgspec.Struct, rename="camel"):
    web: _Page | None = None
    maps: _Page | None = None
    retrieved_context: _Page | None = None


class _Segment(msgspec.Struct, rename="camel", frozen=True):
    start_index: int = 0
    end_index: int = 0


class _Support(msgspec.Struct, rename="camel", frozen=True):
    segment: _Segment = _Segment()
    grounding_chunk_indices: tuple[int, ...] = ()


class Grounding(msgspec.Struct, rename="camel"):
    web_search_queries: list[str] | None = None
    grounding_chunks: list[_Found] | None = None
    grounding_supports: list[_Support] | None = None


def searches(reports: list[Grounding]) -> int:
    return len({query for report in reports for query in report.web_search_queries or () if query})


def sources(reports: list[Grounding], text: str) -> Iterator[Source]:
    """A later report lists only the pages that are new, and numbers them on from the earlier ones."""
    found = [each for report in reports for each in report.grounding_chunks or ()]
    pages = dict(enumerate(each.web or each.maps or each.retrieved_context for each in found))
    supports = dict.fromkeys(support for report in reports for support in report.grounding_supports or ())
    places = _in_characters(text, {at for each in supports for at in msgspec.structs.astuple(each.segment)})
    for support in supports:
        start, end = places.get(support.segment.start_index, 0), places.get(support.segment.end_index, 0)
        for page in filter(None, map(pages.get, support.grounding_chunk_indices)):
            yield Source(start, end, page.uri, page.title)


def _in_characters(text: str, byte_offsets: set[int]) -> dict[int, int]:
    encoded, places = text.encode(), {0: 0}
    for earlier, offset in pairwise([0, *sorted(offset for offset in byte_offsets if offset > 0)]):
        places[offset] = places[earlier] + len(encoded[earlier:offset].decode(errors="ignore"))
    return places
