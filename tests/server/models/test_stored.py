"""Stored responses, conversations, threads, containers and files, through the real SDKs, with two callers."""

import asyncio
import json
from contextlib import AsyncExitStack, asynccontextmanager
from types import SimpleNamespace

import anthropic
import openai
import pytest

from seamreach import Message, Seam
from seamreach.llm.messages import Opaque, ReplayState, Text, Thinking, ToolCall, ToolResult
from seamreach.runtime import stored
from seamreach.testing import Call, Say
from tests.server.models.clients import KEY, OTHER_KEY, Messages, Responses, served
from tests.support.databases import postgres_server  # noqa: F401
from tests.support.stores import STORES
from tests.support.storing import storing_provider

MODELS = {"gpt": ["east/gpt-m", "west/gpt-m"], "claude": ["east-claude/m", "west-claude/m"]}
PYTHON = {"type": "code_interpreter", "container": {"type": "auto"}}
SANDBOX = {"type": "code_execution_20260120", "name": "code_execution"}
streamed = pytest.mark.parametrize("stream", [False, True])


@pytest.fixture
async def east():
    async with storing_provider() as provider:
        yield provider


@pytest.fixture
async def west():
    async with storing_provider() as provider:
        yield provider


@pytest.fixture
def start(tmp_path, providers, east, west):
    """Starts a gateway on the test's one store. `mine` and `theirs` are two callers, each with both SDKs."""
    for name, each in (("east", east), ("west", west)):
        providers |= {name: each.config("openai"), f"{name}-claude": each.config("anthropic")}

    @asynccontextmanager
    async def start(more=None, **sections):
        sections = {"models": MODELS, "recovery": {"attempts": 2}} | sections
        async with served(tmp_path, providers | (more or {}), **sections) as gateway, AsyncExitStack() as clients:
            for name, key in (("mine", KEY), ("theirs", OTHER_KEY)):
                gpt, claude = [
                    await clients.enter_async_context(kind(gateway.url, key)) for kind in (Responses, Messages)
                ]
                setattr(gateway, name, SimpleNamespace(openai=gpt.sdk, anthropic=claude.sdk, message=claude.message))
            yield gateway

    return start


@pytest.fixture
async def gateway(start):
    async with start() as gateway:
        yield gateway


async def respond(caller, given, *, model="gpt", stream=False, **fields):
    answer = await caller.openai.responses.create(model=model, input=given, stream=stream, **fields)
    return [event async for event in answer][-1].response if stream else answer


async def missing(call):
    """The body of the 404 that the call gets from the gateway itself."""
    with pytest.raises((openai.NotFoundError, anthropic.NotFoundError), match="this agent has no stored") as caught:
        await call
    return caught.value.body


def user(*content):
    return {"role": "user", "content": content[0] if isinstance(content[0], str) else list(content)}


def reference(item):
    return {"type": "item_reference", "id": item.id}


@streamed
@pytest.mark.parametrize("store", STORES)
async def test_a_response_continues_where_it_lives_for_its_owner_after_a_restart(
    start, east, west, request, store, stream
):
    cluster = {}
    if store == "postgres":
        server = await asyncio.to_thread(request.getfixturevalue, "postgres_server")
        cluster = {"cluster": {"postgres": (await server.sibling()).url}}
    async with start(**cluster) as gateway:
        east.is_down = True
        first = await respond(gateway.mine, "plum", stream=stream)
        files = [
            await gateway.mine.openai.with_options(default_headers={"x-seamreach-model": "west/gpt-m"}).files.create(
                file=("a.txt", b"a"), purpose="user_data"
            )
            for _ in range(2)
        ]
        east.is_down, east.requests = False, []
    async with start(**cluster) as gateway, start(**cluster) as worker:
        second = await respond(gateway.mine, "fig", previous_response_id=first.id, stream=stream)
        assert second.output_text == "plum plum fig"
        assert (await worker.mine.openai.responses.retrieve(second.id)).output_text == second.output_text
        assert len((await worker.mine.openai.responses.input_items.list(second.id)).data) == 4
        assert [file.id async for file in worker.mine.openai.files.list(limit=1)] == [files[1].id, files[0].id]

        asked = len(west.requests)
        for name in (second.id, "resp_unknown"):
            error = await missing(respond(worker.theirs, "fig", previous_response_id=name, stream=stream))
            assert error["code"] == "previous_response_not_found"
            await missing(worker.theirs.openai.responses.retrieve(name))
            await missing(worker.theirs.openai.responses.delete(name))
        assert len(west.requests) == asked

        await worker.mine.openai.responses.delete(second.id)
        assert second.id not in west.things
        await missing(respond(gateway.mine, "fig", previous_response_id=second.id))
        await missing(respond(gateway.mine, [reference(second.output[0])]))

        west.is_down = True
        with pytest.raises(openai.InternalServerError):
            await respond(gateway.mine, "fig", previous_response_id=first.id)
        with pytest.raises(openai.BadRequestError, match='stored at the provider "west"'):
            await respond(gateway.mine, "fig", model="east/gpt-m", previous_response_id=first.id)
    assert east.requests == []


async def test_an_id_is_noted_before_the_stream_shows_it(start):
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": []}
    events = [
        {"type": "response.created", "response": {"id": "resp_1", "status": "in_progress", "output": []}},
        {"type": "response.output_item.added", "output_index": 0, "item": item},
        {
            "type": "response.output_text.delta",
            "output_index": 0,
            "item_id": "msg_1",
            "content_index": 0,
            "delta": "Hi",
        },
    ]

    async def never_ends(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n" + "".join(f"data: {json.dumps(each)}\n\n" for each in events).encode())
        await reader.read()
        writer.close()

    async with await asyncio.start_server(never_ends, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        async with (
            start({"slow": {"vendor": "openai", "base_url": url, "api_key": "dummy-key"}}) as gateway,
            await gateway.mine.openai.responses.create(model="slow/gpt-m", input="Hi", stream=True) as answer,
        ):
            assert (await anext(answer)).response.id == "resp_1"
            rows = await gateway.services.store.fetch("SELECT kind, deployment FROM stored_ids ORDER BY kind")
    assert rows == [("item", "slow/gpt-m"), ("response", "slow/gpt-m")]


@streamed
@pytest.mark.parametrize("model", ["via-openai-chat/m", "via-openai-responses/m", "via-anthropic/m", "via-gemini/m"])
async def test_items_can_be_named_on_a_provider_that_stores_nothing(gateway, provider, model, stream):
    provider.play([Say("marmalade", thinking="A word.", calls=[Call("spell")]), "Done."])
    asking = {"model": model, "stream": stream, "tools": [{"type": "function", "name": "spell", "parameters": {}}]}
    first = await respond(gateway.mine, [user("Pick a word.")], **asking)
    result = {"type": "function_call_output", "call_id": first.output[-1].call_id, "output": "m-a-r"}
    history = [user("Pick a word."), *map(reference, first.output), result]

    await missing(respond(gateway.theirs, history, **asking))
    assert (await respond(gateway.mine, history, **asking)).output_text == "Done."
    earlier = provider.requests[1].request.messages[1]
    assert (earlier.text, [call.name for call in earlier.tool_calls]) == ("marmalade", ["spell"])
    rows = str(await gateway.services.store.fetch("SELECT * FROM stored_ids"))
    assert not any(secret in rows for secret in ("marmalade", first.id, *(item.id for item in first.output)))


async def test_an_item_goes_whole_to_its_own_provider_and_to_a_fallback(gateway, east):
    history = [reference((await respond(gateway.mine, "plum")).output[0]), user("fig")]
    assert (await respond(gateway.mine, history)).output_text == "plum fig"
    assert east.requests[-1][2]["input"][0]["content"][0]["text"] == "plum"
    east.is_down = True
    assert (await respond(gateway.mine, history)).output_text == "plum fig"


def shout(request, next):
    louder = [Message(message.role, [Text(message.text.upper())]) for message in request.messages]
    return next(request.replace(messages=louder) if len(louder) > 1 else request)


async def test_an_interceptor_sees_and_changes_an_item_that_its_provider_stores(start):
    async with start(interceptors=[f"{__name__}:shout"]) as gateway:
        history = [user("pear"), reference((await respond(gateway.mine, "plum")).output[0]), user("fig")]
        assert (await respond(gateway.mine, history)).output_text == "PEAR PLUM FIG"


async def test_a_sealed_item_can_be_counted_and_added_to_a_conversation(gateway, provider, east):
    provider.play([Say("plum " * 99, thinking="A word.")])
    sdk, model = gateway.mine.openai, "via-openai-chat/m"
    items = (await respond(gateway.mine, "Hi", model=model)).output
    history = [user("Hi"), *map(reference, items)]
    named = await sdk.responses.input_tokens.count(model=model, input=history)
    whole = await sdk.responses.input_tokens.count(model=model, input=[user("Hi"), *items])
    assert named.input_tokens == whole.input_tokens > 99
    await missing(gateway.theirs.openai.responses.input_tokens.count(model=model, input=history))

    stored_there = reference((await respond(gateway.mine, "fig")).output[0])
    made = await sdk.conversations.with_raw_response.create(items=[*history, stored_there])
    assert "reasoning" in made.headers["x-seamreach-notices"]
    _, answer, last = east.requests[-1][2]["items"]
    assert (answer["content"][0]["text"], "id" in answer, last) == ("plum " * 99, False, stored_there)
    await missing(gateway.theirs.openai.conversations.create(items=history))


@streamed
async def test_deleting_a_translated_response_deletes_its_items(gateway, provider, stream):
    provider.play(["Hello."])
    first = await respond(gateway.mine, "plum", model="via-anthropic/m", stream=stream)
    await missing(gateway.theirs.openai.responses.delete(first.id))
    await gateway.mine.openai.responses.delete(first.id)
    assert await gateway.services.store.fetch("SELECT * FROM stored_ids") == []
    await missing(gateway.mine.openai.responses.delete(first.id))


async def test_reasoning_goes_first_to_where_it_is_stored_and_survives_an_outage(gateway, east, west):
    west.reasons = True
    first = await respond(gateway.mine, [user("plum")], model="west/gpt-m")
    for earlier in (first.output, map(reference, first.output)):
        await respond(gateway.mine, history := [user("plum"), *earlier, user("fig")])
        assert (west.requests[-1][2]["input"][1]["id"], east.requests) == (first.output[0].id, [])
    assert (await respond(gateway.mine, history, model="east/gpt-m")).output_text == "plum plum fig"
    west.is_down = True
    assert (await respond(gateway.mine, history)).output_text == "plum plum fig"
    assert first.output[0].id not in str(east.requests)


async def test_an_audio_id_goes_only_to_where_it_is_stored(gateway, east, west):
    create = gateway.mine.openai.chat.completions.create
    first = await create(model="west/gpt-m", messages=[user("plum")], audio={"voice": "ash", "format": "wav"})
    history = [user("plum"), {"role": "assistant", "audio": {"id": first.choices[0].message.audio.id}}, user("fig")]
    await create(model="gpt", messages=history)
    west.is_down = True
    with pytest.raises(openai.InternalServerError):
        await create(model="gpt", messages=history)
    assert east.requests == []
    assert (await create(model="east/gpt-m", messages=history)).choices[0].message.content == "plum fig"


@streamed
async def test_nothing_is_kept_for_a_client_that_declines(gateway, provider, stream):
    provider.play(["Hello."])
    for model in ("gpt", "via-anthropic/m"):
        answer = await respond(gateway.mine, "plum", model=model, store=False, stream=stream)
        await missing(respond(gateway.mine, [reference(answer.output[0])], model=model))
    await gateway.mine.message("claude", [user("plum")], stream=stream)
    assert await gateway.services.store.fetch("SELECT * FROM stored_ids") == []


async def test_what_no_provider_stores_is_refused(gateway, provider):
    provider.play(["Hello."])
    first = await respond(gateway.mine, "plum", model="via-anthropic/m")
    with pytest.raises(openai.BadRequestError, match="stores nothing"):
        await respond(gateway.mine, "fig", model="via-anthropic/m", previous_response_id=first.id)
    with pytest.raises(openai.BadRequestError, match="background response is not served"):
        await respond(gateway.mine, "fig", background=True)


async def test_old_rows_stop_working_and_are_pruned(gateway, monkeypatch):
    now = stored.time()
    with monkeypatch.context() as patch:
        patch.setattr(stored, "time", lambda: now - 31 * 86_400)
        old = await respond(gateway.mine, "plum")
        file = await gateway.mine.openai.files.create(file=("a.txt", b"a"), purpose="user_data")
    await missing(respond(gateway.mine, [reference(old.output[0])]))
    await gateway.services.upkeep.expire()
    assert await gateway.services.store.fetch("SELECT kind FROM stored_ids") == [("file",)]
    assert (await gateway.mine.openai.files.retrieve(file.id)).filename == "a.txt"
    assert await gateway.services.store.fetch("SELECT expires_at FROM stored_ids") >= [(now + stored.LASTING_S,)]


async def test_a_conversation_is_its_owners(gateway):
    mine, theirs = gateway.mine.openai.conversations, gateway.theirs.openai.conversations
    name = (await mine.create(items=[user("plum")])).id
    await mine.items.create(name, items=[user("fig")])
    assert (await respond(gateway.mine, "pear", conversation=name)).output_text == "plum fig pear"
    await mine.update(name, metadata={"topic": "fruit"})
    assert (await mine.retrieve(name)).metadata == {"topic": "fruit"}
    assert len((await mine.items.list(name)).data) == 4

    await missing(respond(gateway.theirs, "pear", conversation={"id": name}))
    for call in (theirs.retrieve, theirs.delete, theirs.items.list):
        await missing(call(name))
    await missing(theirs.items.create(name, items=[user("fig")]))
    await missing(theirs.items.delete("msg_1", conversation_id=name))
    assert (await mine.delete(name)).deleted
    await missing(mine.retrieve(name))


@streamed
async def test_anthropics_tool_runner_continues_a_thread_and_recovers_from_a_lost_one(gateway, east, stream):
    @anthropic.beta_async_tool
    async def weather() -> str:
        """Gives the weather."""
        return "sunny"

    @anthropic.beta_async_tool
    async def forget() -> str:
        """Makes the provider lose its threads."""
        east.things.clear()
        return "gone"

    asking = {"model": "claude", "max_tokens": 99, "messages": [user("plum")]}
    runner = gateway.mine.anthropic.beta.messages.tool_runner(**asking, tools=[weather, forget], stream=stream)
    last = await runner.until_done()
    assert last.content[0].text == "plum sunny gone"
    sent = [(body["thread"]["type"], len(body["messages"])) for *_, body in east.requests]
    assert sent == [("create", 1), ("continue", 1), ("continue", 1), ("create", 5)]

    thread = {"type": "continue", "previous_message_id": last.id}
    error = await missing(gateway.theirs.anthropic.beta.messages.create(**asking, thread=thread))
    assert error["error"]["details"] == {"error_code": "thread_not_found"}


@pytest.mark.parametrize("sdk", ["openai", "anthropic"])
async def test_files_are_their_owners(gateway, east, sdk):
    mine, theirs = getattr(gateway.mine, sdk).files, getattr(gateway.theirs, sdk).files
    large = bytes(range(256)) * 8192

    def upload(files, name, data):
        return (
            files.create(file=(name, data), purpose="user_data") if sdk == "openai" else files.upload(file=(name, data))
        )

    def read(files, name):
        return files.retrieve(name) if sdk == "openai" else files.retrieve_metadata(name)

    async def download(files, name):
        response = await (files.content(name) if sdk == "openai" else files.download(name))
        return response.content if sdk == "openai" else await response.read()

    async def ask(caller, name):
        if sdk == "openai":
            return (await respond(caller, [user({"type": "input_file", "file_id": name})])).output_text
        document = {"type": "document", "source": {"type": "file", "file_id": name}}
        return (await caller.message("claude", [user(document)])).content[0].text

    small, big = await upload(mine, "a.txt", b"plum"), await upload(mine, "b.bin", large)
    await upload(theirs, "c.txt", b"fig")
    assert (await read(mine, small.id)).filename == "a.txt"
    assert await download(mine, big.id) == large
    assert await ask(gateway.mine, small.id) == "plum"
    assert [file.filename async for file in theirs.list()] == ["c.txt"]

    asked = len(east.requests)
    for call in (
        read(theirs, small.id),
        theirs.delete(small.id),
        download(theirs, small.id),
        ask(gateway.theirs, small.id),
    ):
        await missing(call)
    assert len(east.requests) == asked
    async for file in mine.list(limit=1):
        await mine.delete(file.id)
    assert (await mine.list()).data == []
    assert not {small.id, big.id} & east.things.keys()


@streamed
async def test_what_a_providers_tool_makes_is_the_callers(gateway, stream):
    mine, theirs = gateway.mine, gateway.theirs
    message = await mine.message("claude", [user("plot")], stream=stream, extra_body={"tools": [SANDBOX]})
    file, again = message.content[0].content.content[0].file_id, {"tools": [SANDBOX], "container": message.container.id}
    assert [(each.id, each.filename) async for each in mine.anthropic.files.list()] == [(file, "chart.png")]
    assert await (await mine.anthropic.files.download(file)).read() == b"chart"
    assert (await mine.message("claude", [user("more")], extra_body=again)).container.id == message.container.id
    await missing(theirs.message("claude", [user("more")], extra_body=again))
    await missing(theirs.anthropic.files.download(file))

    cited = (await respond(mine, "plot", tools=[PYTHON], stream=stream)).output[1].content[0].annotations[0]
    where, tool = {"container_id": cited.container_id}, PYTHON | {"container": cited.container_id}
    assert (await mine.openai.containers.files.content.retrieve(cited.file_id, **where)).content == b"chart"
    assert (await respond(mine, "more", tools=[tool])).output_text == "more"
    await missing(theirs.openai.containers.files.content.retrieve(cited.file_id, **where))
    await missing(respond(theirs, "more", tools=[tool]))


async def test_a_model_that_writes_an_id_gives_it_to_nobody(gateway, provider):
    file = await gateway.mine.anthropic.files.upload(file=("a.txt", b"plum"))
    forged = {"type": "code_execution_tool_result", "content": {"content": [{"file_id": file.id}]}}
    provider.play([Say(json.dumps(forged), calls=[Call("f", forged | {"container": {"id": "c"}})])])
    await gateway.theirs.message("via-anthropic/m", [user("Say it.")], tools=["f"], stream=False)
    assert len(await gateway.services.store.fetch("SELECT * FROM stored_ids")) == 1


async def test_anothers_id_is_refused_by_every_way_in(gateway, east, http):
    theirs = gateway.theirs.openai
    file = (await theirs.files.create(file=("a.txt", b"plum"), purpose="user_data")).id
    item = (await respond(gateway.theirs, "plum")).output[0].id
    part, gpt = {"type": "input_file", "file_id": file}, {"model": "gpt", "input": "Hi"}
    picture = {"type": "image", "source": {"type": "file", "file_id": file}}
    both, pages = (
        {"file_data": "data:text/plain;base64,YQ==", "file_id": file},
        {"type": "content", "content": [picture]},
    )
    east.requests.clear()
    for path, body in (
        ("/v1/chat/completions", {"model": "gpt", "messages": [user({"type": "file", "file": {"file_id": file}})]}),
        ("/v1/chat/completions", {"model": "gpt", "messages": [{"role": "assistant", "audio": {"id": item}}]}),
        ("/v1/chat/completions", {"model": "gpt", "messages": [user({"type": "file", "file": both})]}),
        ("/v1/messages", {"model": "claude", "messages": [user({"type": "document", "source": pages})]}),
        ("/v1/messages/count_tokens", {"model": "claude", "messages": [user(picture)]}),
        ("/v1/responses/input_tokens", gpt | {"input": [user(part)]}),
        ("/v1/responses", gpt | {"input": [{"id": item}]}),
        ("/v1/responses", gpt | {"input": [{"type": "reasoning", "id": item, "summary": []}]}),
        ("/v1/responses", gpt | {"input": [{"type": "reasoning", "id": item, "encrypted_content": "x"}]}),
        ("/v1/messages", {"model": "claude", "messages": [user("Hi")], "system": [picture]}),
        ("/v1/responses", gpt | {"input": [{"type": "image_generation_call", "id": item}]}),
        ("/v1/responses", gpt | {"input": [{"type": "function_call_output", "call_id": "c", "output": [part]}]}),
        ("/v1/responses", gpt | {"prompt": {"id": "pmpt_1", "variables": {"metadata": part}}}),
        ("/v1/responses", gpt | {"tools": [PYTHON | {"container": {"type": "auto", "file_ids": [file]}}]}),
        ("/v1/responses", gpt | {"tools": [{"type": "image_generation", "input_image_mask": {"file_id": file}}]}),
        ("/v1/messages", {"model": "claude", "messages": [user({"type": "container_upload", "file_id": file})]}),
        ("/v1/conversations", {"items": [user(part)]}),
        ("/v1/conversations", {"items": [{"type": "item_reference", "id": item}]}),
        ("/v1/images/edits", {"model": "gpt", "prompt": "Blue.", "images": [{"file_id": file}]}),
        ("/v1beta/models/gpt:generateContent", {"contents": [{"parts": [{"fileData": {"fileUri": file}}]}]}),
    ):
        response = await http.post(path, json=body)
        assert (response.status, "has no stored" in await response.text()) == (404, True), body

    block = Opaque(part, "openai-responses")
    state = ReplayState("east/gpt-m", [{"type": "item_reference", "id": item, "content": "x"}])
    signed = ReplayState("east/gpt-m", [{"id": item, "encrypted_content": "x"}])
    async with Seam(url=gateway.url, key=KEY) as seam:
        for fields in (
            {"messages": [Message("user", [block])]},
            {
                "messages": [
                    Message("assistant", [ToolCall("c", "f", "{}")]),
                    Message("tool", [ToolResult("c", [block])]),
                ]
            },
            {"messages": [Message("assistant", [Thinking("")], state), Message.user("Hi")]},
            {"messages": [Message("assistant", [Thinking("")], signed), Message.user("Hi")]},
            {"messages": "Hi", "extra": {"anthropic": {"system": [picture]}}},
            {"messages": "Hi", "extra": {"openai": {"input": [user(part)]}}},
        ):
            chunks = [chunk async for chunk in seam.stream(fields.pop("messages"), model="gpt", **fields)]
            assert "has no stored" in chunks[-1].failure.message
    assert east.requests == []
    edit = {"model": "gpt", "prompt": "Blue.", "images": [{"file_id": file}]}
    assert (await theirs.post("/images/edits", body=edit, cast_to=object))["data"] == [{"b64_json": "plum"}]


async def test_a_remote_seam_goes_on_with_what_its_tool_made(gateway):
    async with Seam(url=gateway.url, key=KEY) as seam:
        first = await seam.complete("plot", model="gpt", extra={"tools": [PYTHON]})
        second = await seam.complete([Message.user("plot"), first.message, Message.user("more")], model="gpt")
    assert second.text == "plot plot more"


async def test_the_operators_ids_pass(gateway, east):
    fields = {"tools": [{"type": "file_search", "vector_store_ids": ["vs_1"]}], "prompt": {"id": "pmpt_1"}}
    await respond(gateway.mine, "plum", **fields)
    assert fields.items() <= east.requests[0][2].items()


@pytest.mark.parametrize("kind", ["previous_response_id", "conversation"])
async def test_a_stored_history_counts_against_a_dollar_budget(start, east, kind):
    priced = {"east": east.config("openai") | {"dialect": {"price": {"input": 1, "output": 1}}}}
    async with start(priced, agent={"budgets": [{"models": "*", "usd": 1, "per": "day"}]}) as gateway:
        east.input_tokens, asking = 600_000, {"model": "east/gpt-m", "max_output_tokens": 100}
        named = {kind: (await gateway.mine.openai.conversations.create()).id} if kind == "conversation" else {}
        first = await respond(gateway.mine, "plum", **asking, **named)
        with pytest.raises(openai.RateLimitError, match="budget"):
            await respond(gateway.mine, "fig", **asking, **(named or {kind: first.id}))
        assert (await respond(gateway.mine, "fig", **asking)).output_text == "fig"


async def test_an_upload_goes_to_a_provider_that_the_caller_may_use(start, east, west):
    file = {"file": ("a.txt", b"plum"), "purpose": "user_data"}
    async with start(agent={"models": ["west/gpt-*"]}) as gateway:
        files = gateway.mine.openai.files
        name = (await files.create(**file)).id
        with pytest.raises(openai.PermissionDeniedError):
            await files.create(**file, extra_headers={"x-seamreach-model": "gpt"})
        with pytest.raises(anthropic.BadRequestError, match="no provider that stores files"):
            await gateway.mine.anthropic.files.upload(file=file["file"])
        gateway.services.governance.suspended["support"] = "an operator"
        with pytest.raises(openai.PermissionDeniedError, match="suspended"):
            await files.retrieve(name)
    async with start(agent={"models": ["east/*"]}) as gateway:
        with pytest.raises(openai.PermissionDeniedError, match='"west" any more'):
            await gateway.mine.openai.files.content(name)
        records = await gateway.services.store.fetch("SELECT action, outcome FROM calls")
    assert {("files.create", "ok"), ("files.create", "denied"), ("files.read", "denied")} <= set(records)
    assert (name in west.things, east.requests) == (True, [])


async def test_the_output_guard_searches_what_is_read_back(start):
    async with start(output_guard=["plum"]) as gateway:
        name = (await gateway.mine.openai.conversations.create()).id
        assert (await respond(gateway.mine, "plum", conversation=name)).status == "incomplete"
        with pytest.raises(openai.BadRequestError, match="output guard"):
            await gateway.mine.openai.conversations.items.list(name)


async def test_an_answer_that_was_cut_after_its_id_went_out_cannot_be_read_back(start, east):
    async with start(output_guard=["plum"]) as gateway:
        east.may_go_on.clear()
        events = await gateway.mine.openai.responses.create(model="gpt", input="plum", tools=[PYTHON], stream=True)
        await anext(events)
        east.may_go_on.set()
        cut = [event async for event in events][-1].response
        assert (cut.status, cut.id in east.things) == ("incomplete", True)
        await missing(gateway.mine.openai.responses.retrieve(cut.id))


def redact(request, next):
    last = request.messages[-1]
    if last.role != "tool":
        return next(request)
    hidden = Message("tool", [ToolResult(last.content[0].call_id, [Text("hidden")])])
    return next(request.replace(messages=[*request.messages[:-1], hidden]))


async def test_a_thread_whose_next_turn_an_interceptor_changes_is_sent_again_whole(start):
    @anthropic.beta_async_tool
    async def weather() -> str:
        """Gives the weather."""
        return "sunny"

    async with start(interceptors=[f"{__name__}:redact"]) as gateway:
        asking = {"model": "claude", "max_tokens": 99, "messages": [user("plum")], "tools": [weather]}
        last = await gateway.mine.anthropic.beta.messages.tool_runner(**asking).until_done()
    assert last.content[0].text == "plum hidden"


async def test_an_operator_can_keep_no_items(start):
    async with start(retention={"stored_days": 0}) as gateway:
        await respond(gateway.mine, "plum")
        assert await gateway.services.store.fetch("SELECT * FROM stored_ids") == []
