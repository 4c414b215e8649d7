import asyncio
import json
from base64 import b64encode

import pytest

from seamreach import Reach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import crm_config, running_gateway

SECRET = "planted/+ 0123456789"
KEYS = {"access_key": "AK1", "secret_key": SECRET}


def config(url, identity):
    whole = crm_config(url)
    whole["connectors"]["crm"]["identities"]["writer"] = identity
    return whole


@pytest.mark.parametrize(
    ("identity", "sent"),
    [
        ({"basic": {"username": "me", "password": SECRET}}, b64encode(f"me:{SECRET}".encode()).decode()),
        ({"header": {"name": "X-Key", "value": SECRET}}, SECRET),
        ({"query": {"name": "key", "value": SECRET}}, "key=planted%2F%2B%200123456789"),
        ({"hmac": KEYS}, "X-Signature"),
        ({"sigv4": KEYS | {"region": "eu-west-1", "service": "sqs"}}, "/eu-west-1/sqs/aws4_request"),
    ],
)
async def test_a_credential_is_sent_and_its_echo_appears_nowhere(identity, sent, tmp_path):
    async with downstream() as crm, running_gateway(config(crm.url, identity), tmp_path) as served:
        for status in (200, 400):
            crm.script(lambda got, status=status: Answer([got.target, dict(got.headers)], status))
            answer = await served.invoke("crm.contact.read", {"id": "C-1"}, request_id=str(status))
            assert sent in crm.requests[-1].target + str(dict(crm.requests[-1].headers))
            shown = json.dumps([answer, await served.records(str(status))])
            assert "planted" not in shown
            assert sent not in shown or identity.keys() & {"hmac", "sigv4"}


async def test_concurrent_calls_share_one_oauth_token_and_one_replacement(tmp_path):
    async with downstream() as crm, downstream() as issuer:
        issuer.default = lambda _: Answer({"access_token": f"token-number-{len(issuer.requests)}"}, delay_s=0.05)
        oauth2 = {"token_url": issuer.url, "client_id": "a", "client_secret": SECRET}
        async with running_gateway(config(crm.url, {"oauth2": oauth2}), tmp_path) as served:
            identity = served.gateway.snapshot.catalog.actions["crm.contact.read"].connector.identities["writer"]
            await asyncio.gather(*(served.invoke("crm.contact.read", {"id": "C-1"}) for _ in range(20)))
            assert {got.headers["Authorization"] for got in crm.requests} == {"Bearer token-number-1"}
            refused = {"Authorization": "Bearer token-number-1"}
            assert all(await asyncio.gather(*(identity.renew(refused) for _ in range(20))))
            assert (await identity.renew(refused), len(issuer.requests)) == (True, 2)
            issuer.default = Answer({}, 503)
            assert not await identity.renew({"Authorization": "Bearer token-number-2"})
            await served.invoke("crm.contact.read", {"id": "C-1"})
            assert crm.requests[-1].headers["Authorization"] == "Bearer token-number-2"


@pytest.mark.parametrize(
    ("way", "pair"), [("basic", "a%3Ab:planted%2F%2B+0123456789"), ("basic_unencoded", f"a:b:{SECRET}")]
)
async def test_a_caller_that_gives_up_does_not_stop_the_token_that_others_wait_for(tmp_path, way, pair):
    async with downstream() as crm, downstream() as issuer:
        issuer.default = Answer({"access_token": "the-only-token", "expires_in": "3600"}, delay_s=0.1)
        oauth2 = {"token_url": issuer.url, "client_id": "a:b", "client_secret": SECRET, "client_auth": way}
        async with running_gateway(config(crm.url, {"oauth2": oauth2}), tmp_path) as served:
            await served.invoke("crm.ticket.create", context={"deadline_ms": 50})
            assert (await served.invoke("crm.contact.read", {"id": "C-1"}))[0] == 200
    [asked] = issuer.requests
    assert asked.headers["Authorization"] == f"Basic {b64encode(pair.encode()).decode()}"


async def test_a_token_beside_a_null_error_is_a_token(tmp_path):
    async with downstream() as crm, downstream() as issuer:
        issuer.default = Answer({"access_token": "the-only-token", "expires_in": None, "error": None})
        oauth2 = {"token_url": issuer.url, "client_id": "a", "client_secret": SECRET}
        async with Reach.local(config(crm.url, {"oauth2": oauth2}), agent="support", data=tmp_path) as reach:
            await reach.invoke("crm.contact.read", {"id": "C-1"})
    assert crm.requests[0].headers["Authorization"] == "Bearer the-only-token"
