"""Each provider's citations, as each official SDK reads them from the gateway."""

import json
from contextlib import AsyncExitStack
from itertools import product

import pytest

from tests.llm.responses.bodies import CITATION, CITED, SOURCE_URL, cited
from tests.server.models.clients import HI, Chat, Messages, Responses, served
from tests.support.wire import Wire, whole


@pytest.fixture
async def citing(tmp_path):
    """A gateway with a provider for each protocol, and their wires."""
    async with AsyncExitStack() as stack:
        wires = {protocol: await stack.enter_async_context(Wire(whole(cited(protocol)))) for protocol in CITED}
        providers = {f"via-{protocol}": wire.config(protocol)["providers"]["p"] for protocol, wire in wires.items()}
        yield await stack.enter_async_context(served(tmp_path, providers)), wires


def annotated(echo):
    """Each annotation of a Chat Completions or Responses answer, with the text that it counts in."""
    for item in echo:
        for part in item["content"] if isinstance(item["content"], list) else [item | {"text": item["content"]}]:
            yield from ((part["text"], note.get("url_citation", note)) for note in part.get("annotations", ()))


@pytest.mark.parametrize("kind", [Chat, Responses])
async def test_an_openai_client_gets_the_page_and_the_words_that_it_supports(citing, kind):
    async with kind(citing[0].url) as client:
        for protocol, stream in product(CITED, [True, False]):
            [(text, note)] = annotated((await client.ask(f"via-{protocol}/m", HI, stream=stream)).echo)
            assert (text[note["start_index"] : note["end_index"]], note["url"]) == ("sunny", SOURCE_URL), protocol


async def test_a_messages_client_gets_the_page_on_the_block_that_it_supports(citing):
    async with Messages(citing[0].url) as client:
        for protocol, stream in product(CITED, [True, False]):
            blocks = (await client.message(f"via-{protocol}/m", HI, stream=stream)).content
            [(text, citation)] = [(block.text, citation) for block in blocks for citation in block.citations or ()]
            assert ("sunny" in text, citation.url) == (True, SOURCE_URL), protocol


@pytest.mark.parametrize("stream", [True, False])
async def test_claudes_own_citations_pass_unchanged_both_ways(citing, stream):
    gateway, wires = citing
    async with Messages(gateway.url) as client:
        [said] = (await client.ask("via-anthropic/m", HI, stream=stream)).echo
        await client.ask("via-anthropic/m", [*HI, said, *HI])
    blocks = [(block["text"], block.get("citations")) for block in said["content"]]
    assert blocks == [("巴黎 is ", None), ("sunny", [CITATION]), (" today.", None)]
    assert json.loads(wires["anthropic"].requests[-1].partition(b"\r\n\r\n")[2])["messages"][1] == said
