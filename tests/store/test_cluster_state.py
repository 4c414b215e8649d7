"""One contract for the cluster state on SQLite, PostgreSQL and etcd."""

import asyncio
import ssl
import urllib.request
from base64 import b64encode
from contextlib import AsyncExitStack, aclosing

import aiohttp
import pytest
import trustme

from seamreach.core.secrets import Secrets
from seamreach.core.store import cluster_state
from seamreach.core.store.cluster_state import PolledClusterState
from seamreach.core.store.settings import ClusterSettings, EtcdSettings
from seamreach.runtime.storage import make_cluster_state
from tests.support.cluster import Server, running_etcd
from tests.support.downstream import until
from tests.support.ports import free_port
from tests.support.stores import make_store, postgres_server  # noqa: F401


@pytest.fixture
async def etcd(tmp_path):
    port = free_port()
    server = Server(lambda: running_etcd(tmp_path, port))
    server.url = f"http://127.0.0.1:{port}"
    await server.start()
    yield server
    await server.stop()


@pytest.fixture
async def closing():
    async with AsyncExitStack() as stack:
        yield lambda board: stack.push_async_callback(board.aclose) and board


def on_etcd(folder, *endpoints, **settings):
    return make_cluster_state(
        ClusterSettings("", EtcdSettings(list(endpoints), **settings)), None, Secrets(folder), folder
    )


async def keeps_the_contract(ours, theirs):
    heard = []
    ours.put("a/early", "1")
    assert ours.get("a/early") == "1"
    await ours.flush()
    await theirs.loaded()
    theirs.follow("a/", lambda key, value: heard.append((key, value)))
    ours.put("a/brief", "两", ttl_s=2)
    ours.put("b/other", "x")
    await until(lambda: len(heard) == 2)
    for _ in range(5):  # renewing is no news, and keeps it beyond its first life
        await asyncio.sleep(0.5)
        ours.put("a/brief", "两", ttl_s=2)
    theirs.put("a/early", None)
    await until(lambda: not ours.under("a/") and not theirs.under("a/"))
    assert heard == [("a/early", "1"), ("a/brief", "两"), ("a/early", None), ("a/brief", None)]


async def test_the_polled_board(make_store):  # noqa: F811
    async with (
        aclosing(PolledClusterState(await make_store())) as ours,
        aclosing(PolledClusterState(await make_store())) as theirs,
    ):
        await keeps_the_contract(ours, theirs)


async def test_a_read_from_before_our_own_write_does_not_undo_it(make_store, monkeypatch):  # noqa: F811
    store, has_read, may_answer, heard = await make_store(), asyncio.Event(), asyncio.Event(), []
    fetch = store.fetch

    async def slowly(*statement):
        rows = await fetch(*statement)
        has_read.set()
        await may_answer.wait()
        return rows

    monkeypatch.setattr(store, "fetch", slowly)
    async with aclosing(PolledClusterState(store)) as board:
        board.follow("", lambda key, value: heard.append((key, value)))
        await has_read.wait()
        board.put("node", "up", ttl_s=60)
        await board.flush()
        may_answer.set()
        await board.loaded()
        assert heard == [("node", "up")]


@pytest.mark.services
async def test_the_board_on_etcd_with_one_endpoint_down(etcd, tmp_path, closing):
    ours, theirs = closing(on_etcd(tmp_path, etcd.url)), closing(on_etcd(tmp_path, "http://127.0.0.1:9", etcd.url))
    await theirs.loaded()
    await until(lambda: theirs.problem is None)
    await asyncio.sleep(cluster_state.RECOVERY_S)
    await keeps_the_contract(ours, theirs)


@pytest.mark.services
async def test_entries_outlive_an_outage_and_return_to_an_etcd_that_has_lost_them(etcd, tmp_path, closing):
    ours, theirs, heard = closing(on_etcd(tmp_path, etcd.url)), closing(on_etcd(tmp_path, etcd.url)), []
    theirs.follow("", lambda key, value: heard.append((key, value)))
    ours.put("node", "up", ttl_s=60)
    await until(lambda: heard)
    await etcd.stop()
    await until(lambda: ours.problem and theirs.problem)
    ours.put("meanwhile", "written", ttl_s=60)
    (tmp_path / "etcd").rename(tmp_path / "lost")
    await etcd.start()
    await until(lambda: theirs.get("meanwhile"))
    await asyncio.sleep(cluster_state.RECOVERY_S + 1)
    assert heard == [("node", "up"), ("meanwhile", "written")]


@pytest.mark.services
async def test_an_entry_that_is_no_text_hides_no_other(etcd, tmp_path, closing):
    ours, theirs = closing(on_etcd(tmp_path, etcd.url)), closing(on_etcd(tmp_path, etcd.url))
    await theirs._ask("kv/put", {"key": b64encode(b"/seamreach/x").decode(), "value": b64encode(b"\xff").decode()})
    theirs.put("node", "up")
    await asyncio.wait_for(ours.loaded(), 20)
    await until(lambda: ours.get("node") == "up")


@pytest.mark.services
async def test_a_watch_that_compaction_overtakes_reads_everything_again(etcd, tmp_path, closing):
    board = closing(on_etcd(tmp_path, etcd.url))
    ask, overtaken = board._ask, []

    async def overtake_after_the_first_read(path, request):
        answer = await ask(path, request)
        if path == "kv/range" and not overtaken:
            for value in (b"1", b"2", b"3"):
                pair = {"key": b64encode(b"/seamreach/k").decode(), "value": b64encode(value).decode()}
                revision = (await ask("kv/put", pair))["header"]["revision"]
            overtaken.append(await ask("kv/compaction", {"revision": revision, "physical": True}))
        return answer

    board._ask = overtake_after_the_first_read
    await board.loaded()
    await until(lambda: board.get("k") == "3")
    assert board.problem is None


@pytest.mark.services
async def test_etcd_with_tls_and_a_password(tmp_path, closing):
    authority, port = trustme.CA(), free_port()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "etcd.pem")
    url, tls = f"https://127.0.0.1:{port}", ssl.create_default_context(cafile=tmp_path / "ca.pem")

    def ready():
        try:
            return urllib.request.urlopen(f"{url}/health", context=tls, timeout=2).status == 200
        except OSError:
            return False

    with running_etcd(tmp_path, port, "--cert-file", "etcd.pem", "--key-file", "etcd.pem", scheme="https", ready=ready):
        async with aiohttp.ClientSession(raise_for_status=True) as http:
            for path, body in (
                ("user/add", {"name": "root", "password": "a-password"}),
                ("role/add", {"name": "root"}),
                ("user/grant", {"user": "root", "role": "root"}),
                ("enable", {}),
            ):
                await http.post(f"{url}/v3/auth/{path}", json=body, ssl=tls)
        good = {"ca_file": "ca.pem", "user": "root", "password": "a-password"}
        for wrong, problem in (({"password": "mistyped"}, "authentication failed"), ({"ca_file": None}, "not trusted")):
            await (board := closing(on_etcd(tmp_path, url, **good | wrong))).loaded()
            assert problem in board.problem
        await keeps_the_contract(closing(on_etcd(tmp_path, url, **good)), closing(on_etcd(tmp_path, url, **good)))
