import ssl
from contextlib import closing

import pytest
import trustme
from aiohttp import web

from seamreach.core.secrets import SecretError, Secrets
from seamreach.core.secrets.settings import VaultSettings


async def answer(request):
    auth = {"client_token": "a-token", "renewable": False}
    return web.json_response({"auth": auth, "data": {"data": {"token": "the-value"}}})


async def test_vault_must_prove_who_it_is_even_where_its_variable_is_left_empty(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")

    async def read(ca_file):
        monkeypatch.setenv("VAULT_CACERT", ca_file)
        settings = VaultSettings(url=f"https://127.0.0.1:{runner.addresses[0][1]}", token="a-token")
        with closing(Secrets(tmp_path, vault=settings)) as secrets:
            return await secrets.resolve("vault://secret/crm#token").read()

    await (runner := web.ServerRunner(web.Server(answer), shutdown_timeout=0.05)).setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        with pytest.raises(SecretError, match=r"certificate.*vault\.ca_file"):
            await read("")
        assert await read(str(tmp_path / "ca.pem")) == "the-value"
    finally:
        await runner.cleanup()
