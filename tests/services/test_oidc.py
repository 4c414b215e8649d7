"""Tokens from a real provider, `oidc-provider`: as callers' credentials, and as a connector's."""

import os

import aiohttp
import pytest

from tests.support.downstream import Answer, downstream
from tests.support.gateway import crm_config, running_gateway
from tests.support.ports import free_port
from tests.support.servers import answers, missing, running

pytestmark = pytest.mark.services

SECRET = "client+secret-0123456789"
PROVIDER = """
const [module, port, secret] = process.argv.slice(1), {default: Provider} = await import(module);
const client = id => ({client_id: id, client_secret: secret, grant_types: ['client_credentials'],
                       redirect_uris: [], response_types: []});
new Provider(`http://127.0.0.1:${port}`, {
  clients: ['sales', 'ops'].map(client),
  extraTokenClaims: (_, token) => ({groups: [token.clientId]}),
  features: {clientCredentials: {enabled: true},
             resourceIndicators: {getResourceServerInfo: () => ({scope: '', accessTokenFormat: 'jwt'})}},
}).listen(port, '127.0.0.1');
"""


async def test_groups_give_roles_and_levels_and_a_connector_gets_its_own_token(tmp_path):
    module, port = os.environ.get("OIDC_PROVIDER") or missing("oidc-provider"), free_port()
    issuer, ready = f"http://127.0.0.1:{port}", answers(port, "/.well-known/openid-configuration")
    oidc = {"issuer": issuer, "audience": "urn:gateway", "roles": {"sales": "staff"}, "operators": {"ops": "viewer"}}
    oauth2 = {
        "token_url": f"{issuer}/token",
        "client_id": "ops",
        "client_secret": SECRET,
        "params": {"resource": "urn:crm"},
    }
    access = {
        "oidc": {"corp": oidc},
        "roles": {"staff": {"allow": ["crm.*"], "identities": {"crm": "client"}}},
        "connectors": {"crm": {"identities": {"client": {"oauth2": oauth2}}}},
    }

    async def token(http: aiohttp.ClientSession, client, resource="urn:gateway"):
        form = {"grant_type": "client_credentials", "client_id": client, "client_secret": SECRET, "resource": resource}
        async with http.post(f"{issuer}/token", data=form) as response:
            return (await response.json())["access_token"]

    with running("node", "--input-type=module", "-e", PROVIDER, module, port, SECRET, folder=tmp_path, ready=ready):
        async with downstream() as crm, running_gateway(crm_config(crm.url, access), tmp_path) as served:
            crm.default = lambda got: Answer({"saw": got.headers["Authorization"]})
            sales, ops = await token(served.http, "sales"), await token(served.http, "ops")
            _, answer = await served.invoke("crm.contact.read", {"id": "C-1"}, key=sales, request_id="r")
            assert answer["data"] == {"saw": "Bearer [redacted]"}
            _, [record] = await served.request("/admin/calls/r", key=ops)
            assert record["agent"] == "oidc:corp:sales"
            assert (await served.request("/admin/calls/r", key=sales))[0] == 403
            mixed = f"{sales.rpartition('.')[0]}.{ops.rpartition('.')[2]}"
            for key, status in [(ops, 403), (mixed, 401), (await token(served.http, "sales", "urn:other"), 401)]:
                assert (await served.invoke("crm.contact.read", {"id": "C-1"}, key=key))[0] == status
