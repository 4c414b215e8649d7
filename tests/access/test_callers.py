import asyncio
import json
import time
from contextlib import aclosing

import jwt
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric import ed25519

from seamreach.governance.access.signatures import RequestSigner
from seamreach.reach.envelope import Envelope
from seamreach.reach.remote import RemoteGateway
from tests.support.cli import seamreach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, running_gateway

STAFF = {"roles": {"staff": {"allow": ["crm.contact.*"], "identities": {"crm": "writer"}}}}
READ = json.dumps({"action": "crm.contact.read", "params": {"id": "C-1"}}).encode()


@pytest.fixture
async def crm():
    async with downstream() as system:
        yield system


async def post(served, headers, body=READ):
    async with served.http.post(f"{served.url}/v1/invoke", data=body, headers=headers) as response:
        return response.status, response.headers.get("X-Agent-Reach-Original-Caller")


async def becomes(served, key, status):
    async with asyncio.timeout(20):
        while (await post(served, {"x-api-key": key}))[0] != status:  # noqa: ASYNC110
            await asyncio.sleep(0.05)


async def test_a_key_from_the_command_works_until_it_is_revoked_and_is_never_stored(crm, tmp_path):
    (tmp_path / "seamreach.yaml").write_text(json.dumps(config := crm_config(crm.url, STAFF)))
    async with running_gateway(config, tmp_path) as served:
        key = (await seamreach("keys", "create", "support", "--role", "staff", cwd=tmp_path)).out.strip()
        assert await post(served, {"x-api-key": key}) == (200, "key:support")
        assert (await served.invoke("crm.ticket.create", {"note": key}, key=key, request_id="r"))[0] == 403
        assert (await served.request("/v1/calls/r"))[0] == 404
        remote = "--url", served.url, "--key", ADMIN_KEY
        assert "role staff" in (await seamreach("keys", "list", *remote, cwd=tmp_path)).out
        await seamreach("keys", "revoke", "support", cwd=tmp_path)
        await becomes(served, key, 401)
        assert (await served.request("/admin/keys", {"name": "support", "role": "staff"}, key=ADMIN_KEY))[0] == 400
    assert not any(key.encode() in file.read_bytes() for file in (tmp_path / ".seamreach").iterdir())


async def test_keys_expire_have_levels_and_unknown_ones_share_store_reads(crm, tmp_path, monkeypatch):
    async with running_gateway(crm_config(crm.url), tmp_path) as served:
        _, viewer = await served.request("/admin/keys", {"name": "v", "operator": "viewer"}, key=ADMIN_KEY)
        for path, status in [("/admin/calls/r", 200), ("/admin/keys", 403), ("/v1/actions", 401)]:
            assert (await served.request(path, key=viewer["key"]))[0] == status
        brief = {"name": "b", "agent": "support", "expires_in_s": 0.2}
        await becomes(served, (await served.request("/admin/keys", brief, key=ADMIN_KEY))[1]["key"], 401)
        store, reads = served.gateway.services.store, []
        monkeypatch.setattr(store, "fetch", lambda *query, fetch=store.fetch: reads.append(query) or fetch(*query))
        answers = await asyncio.gather(*(post(served, {"x-api-key": f"srkey_{n:064x}"}) for n in range(200)))
        assert set(answers) == {(401, None)}
        assert len(reads) < 50


async def test_a_key_in_a_file_rotates_and_errors_name_the_caller(crm, tmp_path):
    (file := tmp_path / "key").write_text(KEY)
    async with running_gateway(
        crm_config(crm.url, {"agents": {"support": {"key": f"file://{file}"}}}), tmp_path
    ) as served:
        assert await post(served, {"x-api-key": KEY}, b"[]") == (400, "support")
        file.write_text("rotated-0123456789")
        await becomes(served, "rotated-0123456789", 200)
        assert await post(served, {"x-api-key": KEY}) == (401, None)


@pytest.mark.parametrize("kind", ["secret", "public_key"])
async def test_a_signature_works_once_for_its_own_request_even_across_gateways(kind, crm, tmp_path):
    own = known = "shared-secret-0123456789"
    if kind == "public_key":
        pair = ed25519.Ed25519PrivateKey.generate()
        own = pair.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.PKCS8, pem.NoEncryption())
        known = pair.public_key().public_bytes(pem.Encoding.PEM, pem.PublicFormat.SubjectPublicKeyInfo).decode()
    config = crm_config(crm.url, {"agents": {"support": {"signing": {kind: known}}}})

    def signed(key=own, method="POST", path="/v1/invoke"):
        return RequestSigner("support", key).signed(method, f"http://localhost{path}", {"Host": "localhost"}, READ)

    async with running_gateway(config, tmp_path) as first, running_gateway(config, tmp_path) as second:
        once = signed()
        assert await post(first, once) == (200, "support")
        for headers in [once, signed("another-secret-0123456789"), signed(method="PUT"), signed(path="/v1/batch"),
                        signed() | {"Signature-Input": "("}]:  # fmt: skip
            assert await post(second, headers) == (401, None)
        assert await post(first, signed(), READ.replace(b"C-1", b"C-2")) == (401, None)
        assert len(crm.requests) == 1
        async with aclosing(RemoteGateway(first.url, agent="support", signing_key=own)) as client:
            assert await client.invoke(Envelope("crm.contact.read", {"id": "C-1"})) == {"ok": True}
            assert len(await client.actions()) == 2


async def test_tokens_follow_key_rotation_with_few_fetches_and_bad_ones_are_refused(crm, tmp_path):
    keys = {name: ed25519.Ed25519PrivateKey.generate() for name in ("old", "new")}

    def publish(name):
        public = jwt.algorithms.OKPAlgorithm.to_jwk(keys[name].public_key(), as_dict=True)
        provider.default = Answer({"keys": [public | {"kid": name}]})

    def token(name, **claims):
        usual = {"iss": provider.url, "aud": "gateway", "sub": "u-1", "exp": time.time() + 300, "groups": ["sales"]}
        return jwt.encode(usual | claims, keys.get(name, keys["old"]), "EdDSA", {"kid": name})

    async with downstream() as provider:
        corp = {"issuer": provider.url, "jwks_url": provider.url, "audience": "gateway", "roles": {"sales": "staff"}}
        async with running_gateway(crm_config(crm.url, STAFF, {"oidc": {"corp": corp}}), tmp_path) as served:
            publish("old")
            assert await post(served, {"x-api-key": token("old")}) == (200, "oidc:corp:u-1")
            unsigned = jwt.encode(jwt.decode(token("old"), options={"verify_signature": False}), None, "none")
            bad = [
                unsigned,
                "a.b.c",
                token("old", exp=time.time() - 1),
                token("old", iss=crm.url),
                token("old", aud="x"),
            ]
            for text in [*bad, *(token(f"unknown-{number}") for number in range(50))]:
                assert await post(served, {"x-api-key": text}) == (401, None)
            assert len(provider.requests) < 10
            publish("new")
            await becomes(served, token("new"), 200)
