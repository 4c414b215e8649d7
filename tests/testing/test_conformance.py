"""The checks pass what is built in, and name the fault in what is not sound."""

import asyncio
from contextlib import suppress
from dataclasses import replace

import pytest

from seamreach import Message, Seam
from seamreach.llm.chunks import BlockDelta, Failure, Finish, ModelError
from seamreach.llm.guard import OutputGuard
from seamreach.llm.request import ChatRequest
from seamreach.llm.wire import find_protocol
from seamreach.llm.wire.openai_chat.response import ChatDecoder
from seamreach.testing import Call, ConformanceError, Say, ScriptedModel, check_interceptor, check_model, check_protocol
from seamreach.testing.protocols import PROTOCOLS
from seamreach.testing.turns import chunks_of

every_protocol = pytest.mark.parametrize("protocol", PROTOCOLS)


def seam_for(provider, protocol="openai-chat"):
    providers = {"fake": provider.config(protocol)}
    return Seam({"providers": providers, "router": {"default": "fake/any"}, "recovery": {"attempts": 1}})


def samples(protocol):
    chunks = chunks_of(Say("Let me see 你好.", thinking="Hm.", calls=[Call("f", {"a": 1})]), number=1, input_tokens=9)
    failed = [*chunks[:2], Finish("error", failure=Failure("server", "it broke"))]
    encoder = PROTOCOLS[protocol].encoder
    return {"answers": [encoder(model="m").feed(chunks)], "failures": [encoder(model="m").feed(failed)]}


@every_protocol
async def test_the_built_in_adapters_and_protocols_conform(protocol):
    await check_model(lambda provider: seam_for(provider, protocol))
    check_protocol(find_protocol(protocol), **samples(protocol))


async def test_the_built_in_interceptors_conform():
    await check_interceptor(OutputGuard("secret"))
    await check_interceptor(ScriptedModel(lambda _: "Hello"))
    await check_model(ScriptedModel(lambda _: "Hello"))


async def rewrites_deltas_only(request, next):
    async for chunk in next(request):
        yield BlockDelta(chunk.index, chunk.delta.upper()) if isinstance(chunk, BlockDelta) else chunk


async def hides_failures(request, next):
    stream = next(request)
    with suppress(ModelError):
        await stream.result()
    yield Finish("stop")


async def raises_failures(request, next):
    async for chunk in next(request):
        if isinstance(chunk, Finish) and chunk.failure:
            raise RuntimeError("it failed")
        yield chunk


async def drops_the_finish(request, next):
    async for chunk in next(request):
        if not isinstance(chunk, Finish):
            yield chunk


async def finishes_twice(request, next):
    async for chunk in next(request):
        yield chunk
    yield Finish("stop")


def edits_the_request(request, next):
    request.messages.append(Message.user("And be kind."))
    return next(request)


async def swallows_cancellation(request, next):
    with suppress(asyncio.CancelledError):
        async for chunk in next(request):
            yield chunk


@pytest.mark.parametrize(
    ("interceptor", "words"),
    [
        (rewrites_deltas_only, "a text answer: the end of block 0 differs from its start and deltas"),
        (hides_failures, 'an unfinished answer ended in "stop"'),
        (raises_failures, "a refused request: it raised RuntimeError.*yield Finish"),
        (drops_the_finish, "ended without a finish"),
        (finishes_twice, "a chunk after the finish"),
        (edits_the_request, r"changed the request's messages\. Work on a copy"),
        (swallows_cancellation, "swallowed the cancellation"),
    ],
)
async def test_a_faulty_interceptor_is_caught(interceptor, words):
    with pytest.raises(ConformanceError, match=words):
        await check_interceptor(interceptor, patience_s=0.3)


async def test_a_model_that_reads_on_after_its_caller_left_is_caught():
    readers, seams = [], []

    class Leaky:
        def __init__(self, provider):
            seams.append(seam_for(provider))

        async def stream(self, request: ChatRequest):
            queue = asyncio.Queue()

            async def pump():
                async for chunk in seams[0].stream(request):
                    queue.put_nowait(chunk)

            readers.append(asyncio.create_task(pump()))
            while not isinstance(chunk := await queue.get(), Finish):
                yield chunk
            yield chunk

    with pytest.raises(ConformanceError, match="its source stayed open"):
        await check_model(Leaky, patience_s=0.3)
    await asyncio.gather(*readers)
    await seams[0].aclose()


class TrustsTheEnd(ChatDecoder):
    def end(self, *args):
        self.raw_reason = self.raw_reason or "stop"
        return super().end(*args)


class ReadsOnlyWholeEvents(ChatDecoder):
    def feed(self, data):
        return super().feed(data.decode(errors="ignore").encode())


class Crashes(ChatDecoder):
    def read_event(self, payload):
        raise KeyError("choices")


def pops_a_message(draft):
    return {"last": draft.request.messages.pop().role}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"decoder": TrustsTheEnd}, r"cut at byte \d+: an unfinished answer looked finished"),
        ({"decoder": ReadsOnlyWholeEvents}, "depends on how the bytes are split"),
        ({"decoder": Crashes}, "raised KeyError.*Raise ValueError"),
        ({"encode": pops_a_message}, "encode: it changed the request's messages"),
    ],
)
def test_a_faulty_protocol_is_caught(change, words):
    with pytest.raises(ConformanceError, match=words):
        check_protocol(replace(find_protocol("openai-chat"), **change), **samples("openai-chat"))
