"""TLS to real PostgreSQL and MariaDB servers. Here 127.0.0.1 stands for another machine."""

import asyncio
from contextlib import aclosing, contextmanager

import pytest
import trustme

from seamreach import ConfigError, Reach
from seamreach.core.store import StoreError
from seamreach.core.store.postgres import PostgresStore
from seamreach.runtime.gateway import check_config
from tests.sql.scenarios import config
from tests.support.databases import (  # noqa: F401
    clickhouse_server,
    mariadb_server,
    postgres_folder,
    postgres_server,
    running_mariadb,
    running_postgres,
)
from tests.support.gateway import refusal
from tests.support.ports import free_port

pytestmark = pytest.mark.services

CIPHER = {
    "postgresql": "select cipher from pg_stat_ssl where pid = pg_backend_pid()",
    "mysql": "show session status like 'Ssl_cipher'",
}


@contextmanager
def postgres_with_tls():
    with postgres_folder() as folder, running_postgres(folder, free_port(), tls=True) as server:
        yield server


@pytest.fixture(scope="module", params=["postgres", "mariadb"])
def server(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tls")
    with postgres_with_tls() if request.param == "postgres" else running_mariadb(folder, free_port(), tls=True) as made:
        yield made


@pytest.fixture
def ask(tmp_path, monkeypatch):
    monkeypatch.setattr("seamreach.core.config.values.LOCAL_HOSTS", ())

    async def ask(url, sql="select 1", action="query"):
        async with Reach.local(config(url), agent="analyst", data=tmp_path) as reach:
            return await reach.invoke(action, {"sql": sql})

    return ask


async def test_another_machine_must_prove_who_it_is(ask, server, monkeypatch):
    async def is_encrypted(options):
        return bool((await ask(server.url + options, CIPHER[server.scheme]))["rows"][0][-1])

    assert [await is_encrypted(options) for options in (f"?ca={server.authority}", "?tls=false")] == [True, False]
    other_name = server.url.replace("127.0.0.1", "localhost") + f"?ca={server.authority}"
    for url in (server.url, f"{server.url}?tls=true", other_name):
        error = await refusal(ask(url))
        assert (error.code, error.retryable, "?ca=FILE" in error.message) == ("upstream_failed", False, True), error
    if server.scheme == "postgresql":
        assert await is_encrypted("?sslmode=require")
        assert await is_encrypted(f"?sslrootcert={server.authority}")
    monkeypatch.setenv("SSL_CERT_FILE", str(server.authority))
    assert await is_encrypted("")


async def test_a_long_result_comes_whole_over_tls(ask, server):
    many = {"postgresql": "generate_series(1, 50000)", "mysql": "seq_1_to_50000"}[server.scheme]
    exported = await ask(f"{server.url}?ca={server.authority}", f"select *, repeat('x', 50) from {many}", "export")
    assert exported["row_count"] == 50_000


@pytest.mark.parametrize("kind", ["postgres", "mariadb", "clickhouse"])
def test_a_server_without_tls_is_not_used_until_the_url_says_so(ask, kind, request):
    url = request.getfixturevalue(f"{kind}_server").url
    error = asyncio.run(refusal(ask(url)))
    assert (error.retryable, "?tls=false" in error.message) == (False, True), error
    assert asyncio.run(ask(f"{url}?tls=false"))["rows"] == [[1]]


@pytest.mark.parametrize("url", ["mysql://127.0.0.1/a?ssl=true", "postgresql://127.0.0.1/a?tls=no"])
async def test_an_option_that_would_be_ignored_is_refused(url):
    with pytest.raises(ConfigError, match="tls=false"):
        await check_config(config(url))


async def ask_store(url, sql):
    async def read_url():
        return url

    async with aclosing(PostgresStore(read_url, max_connections=2)) as store:
        await store.open()
        return await store.fetch(sql)


@pytest.mark.usefixtures("ask")
async def test_the_clusters_own_store_is_held_to_the_same(postgres_server):  # noqa: F811
    with pytest.raises(StoreError, match="sslmode=disable"):
        await ask_store(postgres_server.url, "select 1")
    assert await ask_store(f"{(await postgres_server.sibling()).url}?sslmode=disable", "select 1") == [(1,)]
    with postgres_with_tls() as server:
        with pytest.raises(StoreError, match="sslrootcert=FILE"):
            await ask_store(server.url, "select 1")
        [(cipher,)] = await ask_store(f"{server.url}?sslrootcert={server.authority}", CIPHER["postgresql"])
        assert cipher


async def test_postgres_is_shown_the_client_certificate_beside_a_private_authority(ask, tmp_path):
    clients, own = trustme.CA(), tmp_path / "client.pem"
    clients.issue_cert("gateway", common_name="gateway").private_key_and_cert_chain_pem.write_to_path(own)
    with postgres_folder() as folder:
        clients.cert_pem.write_to_path(folder / "clients.pem")
        with (folder / "data/postgresql.conf").open("a") as settings:
            settings.write(f"ssl_ca_file = '{folder}/clients.pem'\n")
        with running_postgres(folder, free_port(), tls=True) as server:
            sql = "select client_dn from pg_stat_ssl where pid = pg_backend_pid()"
            shown = await ask(f"{server.url}?ca={server.authority}&sslcert={own}", sql)
    assert "CN=gateway" in shown["rows"][0][0]
