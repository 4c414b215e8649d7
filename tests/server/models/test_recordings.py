"""Providers' own responses, read through each endpoint by the official SDKs. RECORDINGS names a folder of more."""

import json
import os
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from seamreach.llm.presets import PRESETS
from tests.server.models.clients import CLIENTS, HI, SDK_ERRORS, served

QUIRKS = Path(__file__).parents[2] / "llm/responses/quirks"
RECORDED = pytest.param(os.environ.get("RECORDINGS"), id="recordings", marks=pytest.mark.timeout(300))
NO_USAGE = (0, 0, 0, 0)


def case_files(folder):
    return sorted(Path(folder).rglob("case.json"))


def provider(case, url):
    known = case["protocol"] == "openai-chat" and case["vendor"] in PRESETS and case["vendor"] != "azure"
    return {
        "protocol": case["protocol"],
        "base_url": url,
        "api_key": "test-key",
        "vendor": case["vendor"] if known else None,
    }


async def differences(client, model, expect, sent):
    try:
        answer = await client.ask(model, HI)
    except SDK_ERRORS as error:
        return [] if "failure" in expect or expect["finish"] == "other" else [repr(error)]
    except Exception as error:
        return [f"the SDK could not read it: {error!r}"]
    if "failure" in expect:
        return ["a failure was read as a success"]
    usage = expect["usage"] and tuple(
        expect["usage"][name] for name in ("input", "output", "cache_read", "cache_write")
    )
    calls = zip(expect["tool_calls"], answer.calls, strict=False)
    checks = {
        "text": answer.text == expect["text"],
        "calls": len(answer.calls) == len(expect["tool_calls"])
        and all(got == (call["id"] or got[0], call["name"], call["arguments"]) for call, got in calls),
        "usage": (answer.usage or NO_USAGE) == (usage or NO_USAGE),
        "finish": answer.finish not in ("stop", "tool_calls")
        if expect["finish"] == "other"
        else answer.finish == expect["finish"],
    }
    if states := expect.get("replay"):
        others = expect.get("replay_alternatives") or [[] for _ in states]
        for name, echo in (("replay", answer.echo), ("replay for a plain client", answer.bare_echo)):
            await client.ask(model, [*HI, *echo, *(client.results(answer) or HI)])
            checks[name] = all(
                any(json.dumps(form)[1:-1] in sent[-1] for form in (state, *forms))
                for state, forms in zip(states, others, strict=True)
            )
    return [name for name, holds in checks.items() if not holds]


@pytest.mark.parametrize("kind", CLIENTS)
@pytest.mark.parametrize("folder", [pytest.param(QUIRKS, id="quirks"), RECORDED])
async def test_every_case_reads_right_and_its_state_returns(tmp_path, folder, kind):
    if not folder:
        pytest.skip("RECORDINGS is not set")
    files = case_files(folder)
    cases, sent, wrong = [json.loads(file.read_bytes()) for file in files], [], {}
    assert cases

    async def play(request):
        number = int(request.match_info["number"])
        sent.append(json.dumps(await request.json()))
        body = files[number].with_name("response.body").read_bytes()
        return web.Response(body=body, status=cases[number]["status"], headers=cases[number]["headers"])

    app = web.Application()
    app.router.add_post(r"/{number:\d+}/{rest:.*}", play)
    async with TestServer(app) as upstream:
        providers = {f"p{at}": provider(case, str(upstream.make_url(f"/{at}"))) for at, case in enumerate(cases)}
        async with served(tmp_path, providers) as gateway, kind(gateway.url) as client:
            for at, case in enumerate(cases):
                if found := await differences(client, f"p{at}/{case.get('model') or 'model'}", case["expect"], sent):
                    wrong[f"{case['protocol']}/{files[at].parent.name}"] = found
    assert not wrong, "\n".join(f"{name}: {found}" for name, found in wrong.items())
