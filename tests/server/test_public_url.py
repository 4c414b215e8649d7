import json

import pytest

from seamreach import ConfigError
from seamreach.governance.access.signatures import RequestSigner
from seamreach.runtime.gateway import check_config
from tests.support.downstream import downstream
from tests.support.gateway import crm_config, running_gateway
from tests.support.ports import free_port

PUBLIC = "https://gateway.example.com/agents"
SECRET = "signing-secret-0123456789"


@pytest.fixture
async def served(tmp_path):
    """As behind a proxy that ends TLS, and changes both the host and the path."""
    async with downstream() as system:
        settings = {
            "server": {"public_url": "https://Gateway.example.com:443/agents/"},
            "oidc": {"corp": {"issuer": system.url, "audience": "gateway", "roles": {}}},
            "agents": {"support": {"signing": {"secret": SECRET}}},
        }
        async with running_gateway(crm_config(system.url, settings), tmp_path) as served:
            yield served


async def test_the_gateway_names_its_public_url(served):
    metadata = "/.well-known/oauth-protected-resource/mcp"
    assert (await served.request("/openapi.json"))[1]["servers"] == [{"url": PUBLIC}]
    assert (await served.request(metadata))[1]["resource"] == f"{PUBLIC}/mcp"
    async with served.http.post(f"{served.url}/mcp", json={}) as response:
        assert response.headers["www-authenticate"] == f'Bearer resource_metadata="{PUBLIC}{metadata}"'


async def test_a_signature_for_the_public_url_or_the_node_works_once(served):
    body = json.dumps({"action": "crm.contact.read", "params": {"id": "C-1"}}).encode()

    async def sent_twice(signed_for):
        headers, statuses = RequestSigner("support", SECRET).signed("POST", signed_for, {}, body), []
        for _ in range(2):
            async with served.http.post(f"{served.url}/v1/invoke?a=1", data=body, headers=headers) as response:
                statuses.append(response.status)
        return statuses

    for root in (PUBLIC, served.url):
        assert await sent_twice(f"{root}/v1/invoke?a=1") == [200, 401]
    for other in (f"{PUBLIC}/v1/batch?a=1", f"{PUBLIC}/v1/invoke", "https://other.example.com/agents/v1/invoke?a=1"):
        assert await sent_twice(other) == [401, 401]


@pytest.mark.parametrize("url", ["gateway.example.com", f"{PUBLIC}?a=1", "https://me:pw@gateway.example.com"])
async def test_a_public_url_that_no_path_can_follow_is_refused(url):
    with pytest.raises(ConfigError, match="public_url"):
        await check_config({"server": {"public_url": url}})


@pytest.mark.parametrize(("proxies", "scheme"), [([], "http"), (["192.0.2.0/24"], "http"), (["127.0.0.0/8"], "https")])
async def test_without_one_only_a_trusted_proxy_sets_the_scheme(proxies, scheme, tmp_path):
    oidc = {"corp": {"issuer": f"http://127.0.0.1:{free_port()}", "audience": "gateway"}}
    async with running_gateway({"server": {"trusted_proxies": proxies}, "oidc": oidc}, tmp_path) as served:
        url = f"{served.url}/.well-known/oauth-protected-resource/mcp"
        async with served.http.get(url, headers={"X-Forwarded-Proto": "https"}) as response:
            assert (await response.json())["resource"].startswith(f"{scheme}://127.0.0.1:")
