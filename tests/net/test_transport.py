import pytest

from seamreach import ModelError, NetworkError, Response, Seam
from tests.llm.responses.bodies import answer

CONFIG = {
    "providers": {"p": {"base_url": "http://127.0.0.1:1/v1", "api_key": "sk-test-0123456789"}},
    "recovery": {"backoff_ms": 0},
}


class Canned:
    """A transport with no socket, which gives each outcome in turn."""

    def __init__(self, *outcomes):
        self.outcomes, self.urls, self.is_closed = list(outcomes), [], False

    async def send(self, method, url, **options):
        self.urls.append(str(url))
        if isinstance(outcome := self.outcomes.pop(0), Exception):
            raise outcome
        return Response(url, *outcome)

    async def aclose(self):
        self.is_closed = True


@pytest.mark.parametrize("is_governed", [False, True])
async def test_a_programs_transport_carries_each_attempt_and_closes_with_the_seam(is_governed, tmp_path):
    transport = Canned(NetworkError("down", sent=False), (503,), (200, {}, answer("openai-chat")))
    options = {"agent": "a", "data": tmp_path} if is_governed else {}
    async with Seam(CONFIG | {"agents": {"a": {"models": ["*"]}}}, transport=transport, **options) as seam:
        assert (await seam.complete("hi", model="p/m")).text == "hi"
    assert (transport.urls, transport.is_closed) == (["http://127.0.0.1:1/v1/chat/completions"] * 3, True)


async def test_a_programs_transport_carries_calls_to_a_gateway():
    transport = Canned(NetworkError("the cable is out", sent=False))
    async with Seam(url="http://127.0.0.1:1", key="key", transport=transport) as seam:
        with pytest.raises(ModelError, match="the cable is out"):
            await seam.complete("hi", model="p/m")
    assert (transport.urls, transport.is_closed) == (["http://127.0.0.1:1/v1/stream"], True)
