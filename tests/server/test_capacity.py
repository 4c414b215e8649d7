import asyncio
import re

import pytest

from tests.llm.responses import bodies
from tests.support.downstream import downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, running_gateway
from tests.support.wire import END, Wire, head, piece, until

OTHER_KEY = "other-key-0123456789"


def chat(characters):
    return {"model": "p/m", "messages": [{"role": "user", "content": "x" * characters}]}


@pytest.mark.parametrize("characters, admitted", [(10, 19), (80_000, 3)])
async def test_one_agent_cannot_fill_the_worker_and_room_comes_back(tmp_path, characters, admitted):
    finish = asyncio.Event()
    agents = {"support": {"models": ["*"]}, "other": {"key": OTHER_KEY, "models": ["*"]}}
    async with downstream() as crm, Wire([head(), finish, piece(bodies.answer("openai-chat")) + END]) as wire:
        config = crm_config(crm.url, wire.config(), {"agents": agents, "server": {"calls_memory_mb": 1}})
        async with running_gateway(config, tmp_path) as served:

            def ask(size=characters, key=KEY):
                return asyncio.create_task(served.request("/v1/chat/completions", chat(size), key=key))

            held = [ask() for _ in range(admitted)]
            await until(lambda: len(wire.requests) == admitted)
            url, headers = served.url + "/v1/chat/completions", {"Authorization": f"Bearer {KEY}"}
            async with served.http.post(url, json=chat(characters), headers=headers) as refusal:
                assert (refusal.status, refusal.headers["Retry-After"]) == (503, "1")
                assert (await refusal.json())["error"]["code"] == "server_is_overloaded"
            [record] = await served.records(refusal.headers["x-request-id"])
            assert (record["kind"], record["agent"], record["outcome"]) == ("model", "support", "overloaded")
            async with served.http.get(
                served.url + "/metrics", headers={"Authorization": f"Bearer {ADMIN_KEY}"}
            ) as page:
                assert float(re.findall(r"^seamreach_tasks (.*)", await page.text(), re.M)[0]) > admitted
            status, answer = await served.invoke("crm.contact.read", {"id": "x" * characters}, request_id="r-1")
            assert (status, answer["error"]["code"], answer["error"]["retryable"]) == (503, "overloaded", True)
            assert [(each["agent"], each["outcome"]) for each in await served.records(answer["request_id"])] == [
                ("support", "overloaded")
            ]
            if characters < 100:  # a body that was read whole names its call
                assert [each["action"] for each in await served.records("r-1")] == ["crm.contact.read"]
            held.append(ask(10, OTHER_KEY))
            await until(lambda: len(wire.requests) == admitted + 1)
            finish.set()
            assert {status for status, _ in await asyncio.gather(*held)} == {200}
            assert [(await ask())[0] for _ in range(admitted + 2)] == [200] * (admitted + 2)
            assert crm.requests == []
