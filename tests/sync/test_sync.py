import asyncio
import inspect
import subprocess
import sys

import pytest

import seamreach
from seamreach import ModelError, ReachError, SeamreachError
from seamreach.sync import Agent, Reach, Seam, portal
from seamreach.testing import Call, Fail, Say, ScriptedProvider
from tests.support.downstream import downstream
from tests.support.gateway import crm_config


@pytest.fixture
def entered():
    """Enters async context managers on the facade's own loop."""
    managers = []

    def enter(manager):
        managers.append(manager)
        return portal.run(manager.__aenter__())

    yield enter
    for manager in reversed(managers):
        portal.run(manager.__aexit__(None, None, None))


@pytest.fixture
def seam_saying(entered):
    def make(*turns):
        provider = entered(ScriptedProvider(turns))
        return Seam({"providers": {"p": provider.config()}, "router": {"default": "p/m"}})

    return make


def test_complete_returns_and_raises_as_its_async_twin_does(seam_saying):
    with seam_saying("hello", Fail("quota")) as seam:
        assert seam.complete("hi").text == "hello"
        with pytest.raises(ModelError, match="quota"):
            seam.complete("hi")


def test_a_long_stream_arrives_whole_and_in_order(seam_saying):
    text = " ".join(map(str, range(300)))
    stream = seam_saying(Say(text, pace_s=0.0001)).stream("hi")
    assert "".join(chunk.delta for chunk in stream if chunk.type == "block_delta") == text
    assert (stream.reply.text, stream.reply.finish.reason) == (text, "stop")


async def test_it_works_inside_a_running_loop(seam_saying):
    assert asyncio.get_running_loop().is_running()
    assert [chunk.type for chunk in seam_saying("hello").stream("hi")][-1] == "finish"


def test_abort_ends_the_stream(seam_saying):
    stream = seam_saying(Say("word " * 5000, pace_s=0.01)).stream("hi")
    for chunk in stream:  # noqa: B007
        stream.abort()
    assert chunk.reason == "abort"


def test_leaving_an_agents_stream_comes_before_its_tool_runs(seam_saying):
    ran = []

    def erase() -> None:
        ran.append(True)

    seam = seam_saying(Say(calls=[Call("erase")]), "later")
    for event in Agent(seam, tools=[erase]).stream("go"):
        if event.type == "finish":
            break
    assert seam.complete("hi").text == "later"
    assert not ran


def test_an_agent_acts_through_reach(seam_saying, entered, tmp_path):
    system = entered(downstream())
    seam = seam_saying(Say(calls=[Call("crm_contact_read", {"id": "C-1"})]), "done")
    with Reach.local(crm_config(system.url), agent="support", data=tmp_path) as reach:
        assert Agent(seam, reach=reach).run("go").text == "done"
        with pytest.raises(ReachError, match="action_not_found"):
            reach.invoke("crm.nothing")
    assert [request.target for request in system.requests] == ["/contacts/C-1"]


def test_a_blocking_call_from_the_loop_itself_is_refused_rather_than_stuck(seam_saying):
    seam = seam_saying("hello")
    with pytest.raises(SeamreachError, match=r"\.aio"):
        portal.call(lambda: seam.complete("hi"))


def test_a_script_that_closes_nothing_exits_quietly(entered):
    provider = entered(ScriptedProvider(["hello"]))
    script = f"""
import atexit, threading
atexit.register(lambda: print([thread.name for thread in threading.enumerate()]))
from seamreach.sync import Seam
seam = Seam({{"providers": {{"p": {provider.config()!r}}}}})
print(seam.complete("hi", model="p/m").text)
"""
    done = subprocess.run([sys.executable, "-X", "dev", "-c", script], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout) == (0, "hello\n['MainThread']\n")
    assert "Warning" not in done.stderr
    assert "Unclosed" not in done.stderr


@pytest.mark.parametrize("facade", [Seam, Reach])
def test_every_async_method_has_a_blocking_twin(facade):
    methods = inspect.getmembers(getattr(seamreach, facade.__name__), inspect.iscoroutinefunction)
    assert [name for name, _ in methods if not name.startswith(("_", "aclose")) and not hasattr(facade, name)] == []
