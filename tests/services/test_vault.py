"""Secrets from a real Vault."""

import asyncio
from contextlib import closing

import hvac
import pytest

from seamreach.core.secrets import SecretError, Secrets
from seamreach.core.secrets.settings import VaultSettings
from tests.support.ports import free_port
from tests.support.servers import answers, environment, running

pytestmark = pytest.mark.services

NO_LOOKUPS = {
    "SNOWFLAKE_DISABLE_PLATFORM_DETECTION": "true",
    "CHECKPOINT_DISABLE": 1,
    "DBUS_SESSION_BUS_ADDRESS": "/dev/null",
}


@pytest.mark.parametrize("method", ["token", "approle"])
async def test_a_secret_outlives_its_token_rotates_and_survives_an_outage(method, tmp_path):
    port = free_port()
    arguments = (
        "server",
        "-dev",
        "-dev-no-store-token",
        "-dev-root-token-id=root",
        f"-dev-listen-address=127.0.0.1:{port}",
    )
    with running(
        "vault",
        *arguments,
        folder=tmp_path,
        env=environment(tmp_path, **NO_LOOKUPS),
        ready=lambda: answers(port, "/v1/sys/health")() and "Root Token" in (tmp_path / "vault.log").read_text(),
    ) as server:
        root = hvac.Client(url := f"http://127.0.0.1:{port}", token="root")
        root.secrets.kv.v2.create_or_update_secret("crm", {"token": "first-0123456789"})
        root.sys.create_or_update_policy("crm", 'path "secret/data/crm" { capabilities = ["read"] }')
        if method == "token":
            credential = {"token": root.auth.token.create(policies=["crm"], ttl="3s")["auth"]["client_token"]}
        else:
            root.sys.enable_auth_method("approle")
            roles = root.auth.approle
            roles.create_or_update_approle("gateway", token_policies=["crm"], token_ttl="2s", token_max_ttl="3s")
            role, secret = roles.read_role_id("gateway")["data"], roles.generate_secret_id("gateway")["data"]
            credential = {"role_id": role["role_id"], "secret_id": secret["secret_id"]}
        with closing(Secrets(tmp_path, vault=VaultSettings(url=url, refresh_ms=50, **credential))) as secrets:
            token = secrets.resolve("vault://secret/crm#token")
            assert await token.read() == "first-0123456789"
            with pytest.raises(SecretError, match="secret/data/other"):
                await secrets.resolve("vault://secret/other#token").read()
            root.secrets.kv.v2.create_or_update_secret("crm", {"token": "second-0123456789"})
            await asyncio.sleep(4)  # past the token's first life
            async with asyncio.timeout(20):
                while await token.read() != "second-0123456789":  # noqa: ASYNC110
                    await asyncio.sleep(0.05)
            server.kill()
            await asyncio.sleep(0.1)
            assert await token.read() == "second-0123456789"
            assert "0123456789" not in secrets.redactor.redact("first-0123456789 second-0123456789")
