import pytest

from seamreach import ChatRequest, Message, ModelError, OutputGuard, Seam, SeamreachError, Tool, sync
from tests.support.models import FakeModel, failing


def seam_of(model, *interceptors):
    config = {"models": {"both": ["m", "spare"]}, "router": {"default": "m"}, "recovery": {"backoff_ms": 0}}
    return Seam(config, models={"m": model, "spare": FakeModel("spare")}, interceptors=interceptors)


async def test_messages_come_as_a_keyword_a_list_or_alone():
    seam, message, tool = seam_of(model := FakeModel("ok")), Message.user("hi"), Tool("t")
    await seam.complete(messages=[message], tools=tool)
    await seam.complete(message, tools=[tool])
    await seam.complete(ChatRequest(message), tools=tool)
    await seam.complete(messages="hi", tools=tool)
    assert [(request.messages, request.tools) for request in model.requests] == [([message], [tool])] * 4


@pytest.mark.parametrize(
    ("fields", "fix"), [({"model": ["a/b"]}, "alias"), ({"system": ["a"]}, "Join"), ({"messages": []}, "only one")]
)
async def test_a_field_of_the_wrong_shape_is_named(fields, fix):
    with pytest.raises(TypeError, match=fix):
        await seam_of(FakeModel("ok")).complete("hi", **fields)


async def forgetful(request, next):
    next(request)


@pytest.mark.parametrize("interceptor", [forgetful, lambda *_: None, lambda request, _: request])
async def test_an_interceptor_that_returns_no_stream_is_told_what_to_return(interceptor):
    with pytest.raises(SeamreachError, match=r"Return next\(request\)"):
        await seam_of(FakeModel("ok"), interceptor).complete("hi")


@pytest.mark.parametrize("deadline_ms", [0, -5])
async def test_a_deadline_that_leaves_no_time_sends_nothing(deadline_ms):
    with pytest.raises(ModelError, match="leaves no time"):
        await seam_of(model := FakeModel("ok")).complete("hi", deadline_ms=deadline_ms)
    assert not model.requests


class RaisesAtOnce:
    def stream(self, request):
        raise KeyError("weights")


class RaisesLater:
    async def stream(self, request):
        raise KeyError("weights")
        yield


@pytest.mark.parametrize("model", [RaisesAtOnce(), RaisesLater()])
async def test_an_exception_from_an_own_model_is_a_failure_and_falls_back(model):
    assert (await seam_of(model).complete("hi", model="both")).text == "spare"
    with pytest.raises(ModelError, match="unknown: m raised KeyError: 'weights'"):
        await seam_of(model).complete("hi")


async def test_a_seam_can_be_the_model_of_another():
    outer = Seam(models={"in": seam_of(FakeModel("default"))})
    texts = [(await outer.complete("hi", model=name)).text for name in ("in", "in/spare", "in/spare/x")]
    assert texts == ["default", "spare", "spare"]


def test_a_blocking_seam_can_be_the_model_of_another():
    with sync.Seam(models={"p": FakeModel("ok")}) as inner, sync.Seam(models={"in": inner}) as outer:
        assert outer.stream(messages=[Message.user("hi")], model="in/p/ok").result().text == "ok"


async def test_an_answer_that_the_guard_cut_keeps_its_failed_attempts():
    finish = (await seam_of(FakeModel(failing("server"), "a secret!"), OutputGuard("secret")).complete("hi")).finish
    assert (finish.reason, [failed.failure.kind for failed in finish.failed_attempts]) == ("content_filter", ["server"])
