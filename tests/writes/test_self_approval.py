"""Nobody approves a call that can be told to be their own."""

import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ed25519

from seamreach import ConfigError, Reach
from tests.support.cli import seamreach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, refusal, running_gateway

CREATE = "crm.ticket.create"
STAFF = {"allow": ["crm.*"], "identities": {"crm": "writer"}, "policies": [{"approval": True}]}
SIGNER = ed25519.Ed25519PrivateKey.generate()


def config(crm, *overlays):
    return crm_config(crm.url, {"roles": {"staff": STAFF}, "agents": {"support": {"roles": ["staff"]}}}, *overlays)


@pytest.fixture
async def served(crm, tmp_path):
    """A gateway with the identity providers `corp` and `partner`, whose people may both call and approve."""
    async with downstream() as issuer:
        issuer.default = Answer({"keys": [jwt.algorithms.OKPAlgorithm.to_jwk(SIGNER.public_key(), as_dict=True)]})
        shared = {"audience": "gw", "jwks_url": issuer.url, "roles": {"a": ["staff"]}, "operators": {"a": "approver"}}
        oidc = {name: {"issuer": f"{issuer.url}/{name}", **shared} for name in ("corp", "partner")}
        async with running_gateway(config(crm, {"oidc": oidc}), tmp_path) as served:
            served.issuer = issuer.url
            yield served


async def credential(served, name, extra_claims=(), **holder):
    """A new token or key for a name such as `oidc:corp:ann` or `key:ann`, or a key from the config."""
    match name.split(":"):
        case "oidc", provider, subject:
            claims = {"iss": f"{served.issuer}/{provider}", "sub": subject, "email": f"{subject}@corp.example"}
            claims.update(extra_claims)
            return jwt.encode(claims | {"aud": "gw", "exp": time.time() + 600, "groups": ["a"]}, SIGNER, "EdDSA")
        case "key", key_name:
            return (await served.request("/admin/keys", {"name": key_name, **holder}, key=ADMIN_KEY))[1]["key"]
    return {"support": KEY, "admin": ADMIN_KEY}[name]


async def ask(served, key=KEY, stamp=None):
    _, answer = await served.invoke(CREATE, key=key, context={"user_stamp": stamp})
    return "sent" if answer["ok"] else answer["error"]["details"]["approval_id"]


async def decide(served, approval, key, verdict="approved"):
    return (await served.request(f"/admin/pending/{approval}", {"verdict": verdict}, key=key))[0]


@pytest.mark.parametrize(
    ("requester", "stamp", "approver", "is_same"),
    [
        ("oidc:corp:ann", None, "oidc:corp:ann", True),
        ("oidc:corp:ann", "bob", "oidc:corp:ann", True),
        ("oidc:corp:ann", None, "key:ann", True),
        ("key:ann@corp.example", None, "oidc:corp:ann", True),
        ("oidc:corp:ann", None, "key:ann@corp.example", True),
        ("support", "ann", "key:ann", True),
        ("support", "ann", "oidc:corp:ann", True),
        ("support", "oidc:corp:ann", "oidc:corp:ann", True),
        ("support", "Ann@corp.example", "oidc:corp:ann", True),
        ("oidc:corp:ann", None, "oidc:corp:bob", False),
        ("oidc:corp:ann", None, "oidc:partner:ann", False),
        ("key:ann", None, "admin", False),
        ("support", "bob", "key:ann", False),
        ("support", None, "key:support", False),
    ],
)
async def test_only_another_person_approves(served, requester, stamp, approver, is_same):
    key = await credential(served, requester, role="staff")
    approval = await ask(served, key, stamp)
    status = await decide(served, approval, await credential(served, approver, operator="approver"))
    if is_same:
        assert (status, await ask(served, key, stamp)) == (403, approval)
        status = await decide(served, approval, ADMIN_KEY)
    assert (status, await ask(served, key, stamp)) == (200, "sent")


@pytest.mark.parametrize(
    ("approver", "verified", "status"),
    [
        ("oidc:partner:ann", True, 403),
        ("oidc:partner:ann", "true", 403),
        ("key:ann@corp.example", True, 403),
        ("oidc:partner:ann", False, 200),
        ("oidc:partner:bob", True, 200),
    ],
)
async def test_a_verified_email_address_is_one_person_under_any_subject(served, approver, verified, status):
    token = await credential(served, "oidc:corp:4711", {"email": "Ann@corp.example", "email_verified": verified})
    approval = await ask(served, token)
    assert await decide(served, approval, await credential(served, approver, operator="approver")) == status


@pytest.mark.parametrize(("approver", "status"), [("key:alice", 403), ("key:bob", 200), ("oidc:partner:alice", 200)])
async def test_a_tokens_username_is_the_person_whose_key_has_that_name(served, approver, status):
    approval = await ask(served, await credential(served, "oidc:corp:4711", {"preferred_username": "Alice"}))
    assert await decide(served, approval, await credential(served, approver, operator="approver")) == status


async def test_a_person_may_reject_their_own_call(served):
    token = await credential(served, "oidc:corp:ann")
    assert await decide(served, await ask(served, token), token, "rejected") == 200


async def test_the_command_refuses_on_the_store_and_through_a_gateway(served, tmp_path):
    approval = await ask(served, stamp="ann")
    remote = "--url", served.url, "--key", await credential(served, "oidc:corp:ann")
    for options in ((), remote):
        outcome = await seamreach("pending", "approve", approval, *options, cwd=tmp_path, env={"LOGNAME": "ann"})
        outcome.assert_refused("cannot also approve")
    await seamreach("pending", "approve", approval, cwd=tmp_path, env={"LOGNAME": "bob"})
    assert await ask(served, stamp="ann") == "sent"


async def test_one_secret_cannot_both_call_and_approve(crm, tmp_path):
    with pytest.raises(ConfigError, match="same key"):
        async with running_gateway(config(crm, {"admin": {"key": KEY}}), tmp_path):
            pass
    async with running_gateway(config(crm), tmp_path) as served:
        stored = await credential(served, "key:ann", operator="approver")
    async with running_gateway(config(crm, {"agents": {"support": {"key": stored}}}), tmp_path) as served:
        assert await decide(served, await ask(served, stored), stored) == 403
    for own, other in ((ADMIN_KEY, stored), (stored, ADMIN_KEY)):
        signing = config(crm, {"agents": {"support": {"signing": {"secret": own}}}})
        async with running_gateway(signing, tmp_path) as served:
            async with Reach(served.url, agent="support", signing_key=own) as reach:
                approval = (await refusal(reach.invoke(CREATE, {"key": own == stored}))).details["approval_id"]
            assert [await decide(served, approval, key) for key in (own, other)] == [403, 200]
