"""Whatever form a citation comes in, its span counts characters of the reply's text."""

import pytest

from seamreach import Message, OutputGuard, Seam, from_json, to_json
from tests.llm.responses.bodies import CITED, SOURCE_URL, cited
from tests.llm.responses.decoding import fold
from tests.support.wire import Wire, whole


@pytest.mark.parametrize("protocol", CITED)
async def test_a_citation_names_its_page_and_the_words_that_it_supports(protocol):
    reply = await fold(protocol, cited(protocol))
    [source] = reply.sources
    assert (reply.text[source.start : source.end], source.url, source.title) == ("sunny", SOURCE_URL, "Forecast")
    assert from_json(to_json(reply.message), Message).sources == [source]


async def test_the_guard_sees_what_a_citation_quotes():
    guard = OutputGuard("Clear skies")
    async with Wire(whole(cited("anthropic"))) as wire, Seam(wire.config("anthropic"), interceptors=[guard]) as seam:
        chunks = [chunk async for chunk in seam.stream("hi", model="p/m")]
    assert (chunks[-1].reason, "Clear" in to_json(chunks)) == ("content_filter", False)
