"""The verifiers see only what arrived, follow the published rules, and share no code with the signers."""

import hmac
import time
from hashlib import sha256
from urllib.parse import quote, unquote

import pytest

from seamreach import Reach
from tests.support.downstream import Answer, downstream
from tests.support.gateway import crm_config

SECRET = "planted/+ 0123456789"
KEYS = {"access_key": "AK1", "secret_key": SECRET}
AWS = KEYS | {"region": "eu-west-1"}
AWKWARD = "a b+c/é%41~*:@&="


def verify_hmac(got):
    headers = got.headers
    lines = got.method, headers["Host"], got.target, headers["X-Timestamp"], headers["X-Nonce"]
    text = "\n".join((*lines, sha256(got.body).hexdigest()))
    assert headers["X-Access-Key"] == "AK1" and abs(int(headers["X-Timestamp"]) - time.time()) < 60
    assert headers["X-Signature"] == hmac.new(SECRET.encode(), text.encode(), sha256).hexdigest()


def verify_sigv4(got):
    algorithm, _, rest = got.headers["Authorization"].partition(" ")
    parts = dict(part.strip().split("=") for part in rest.split(","))
    access_key, *scope = parts["Credential"].split("/")
    path, _, query = got.target.partition("?")
    # S3 encodes each segment of the path once, and every other service twice.
    path = "/".join(quote(unquote(each) if scope[2] == "s3" else each, safe="") for each in path.split("/"))
    pairs = sorted([quote(unquote(each), safe="") for each in pair.split("=")] for pair in query.split("&") if pair)
    names = parts["SignedHeaders"].split(";")
    headers = "".join(f"{name}:{' '.join(got.headers[name].split())}\n" for name in names)
    query, digest = "&".join(map("=".join, pairs)), sha256(got.body).hexdigest()
    canonical = "\n".join((got.method, path, query, headers, ";".join(names), digest))
    key = f"AWS4{SECRET}".encode()
    for each in scope:
        key = hmac.digest(key, each.encode(), "sha256")
    text = "\n".join((algorithm, got.headers["X-Amz-Date"], "/".join(scope), sha256(canonical.encode()).hexdigest()))
    assert access_key == "AK1"
    assert {"host", *(name.lower() for name in got.headers if name.lower().startswith("x-amz-"))} <= set(names)
    assert parts["Signature"] == hmac.digest(key, text.encode(), "sha256").hex()


@pytest.mark.parametrize(
    ("identity", "verify"),
    [
        ({"hmac": KEYS}, verify_hmac),
        ({"sigv4": AWS | {"service": "execute-api", "session_token": "session-0123456789"}}, verify_sigv4),
        ({"sigv4": AWS | {"service": "s3"}}, verify_sigv4),
    ],
)
async def test_a_system_can_verify_each_signed_request(identity, verify, tmp_path):
    async with downstream() as crm:
        config = crm_config(crm.url)
        config["connectors"]["crm"]["identities"]["writer"] = identity
        config["connectors"]["crm"]["actions"]["crm.search"] = {"path": "/a:b,c(1)/search"}
        crm.script(Answer({}, 503), Answer({}, 307, {"Location": "/moved?to=a%20b"}))
        async with Reach.local(config, agent="support", data=tmp_path) as reach:
            await reach.invoke("crm.contact.read", {"id": AWKWARD.replace("/", "")}, user_stamp="a  b|é")
            await reach.invoke("crm.search", {"q": AWKWARD, "a": [2, 10], "a-b": "", "é": True})
            await reach.invoke("crm.ticket.create", {"subject": AWKWARD})
            await reach.invoke("crm.ticket.create")
    assert len(crm.requests) == 6
    for got in crm.requests:
        verify(got)
