import asyncio
import ssl
from contextlib import suppress

import pytest
import trustme

from seamreach import ModelError, Seam
from tests.llm.responses.bodies import answer
from tests.support.ports import free_port
from tests.support.wire import Wire, play, whole


@pytest.fixture
async def secure(tmp_path):
    authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    async with Wire(whole(answer("openai-chat")), tls=tls) as wire:
        yield wire, str(tmp_path / "ca.pem")


async def ask(config):
    async with Seam(config) as seam:
        return (await seam.complete("hi", model="p/m")).text


async def test_a_private_ca_is_trusted_only_when_named(secure):
    wire, ca_file = secure
    with pytest.raises(ModelError, match="certificate is not trusted"):
        await ask(wire.config())
    assert await ask(wire.config(ca_file=ca_file)) == "hi"


@pytest.mark.parametrize("no_proxy, tunnels", [("", 1), ("example.com, 127.0.0.1", 0), ("*", 0)])
async def test_https_proxy_is_used_unless_no_proxy_names_the_host(secure, monkeypatch, no_proxy, tunnels):
    (wire, ca_file), seen = secure, []

    async def relay(reader, writer):
        with suppress(OSError, asyncio.CancelledError):
            while data := await reader.read(65536):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", wire.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        with suppress(asyncio.CancelledError):
            await asyncio.gather(relay(reader, far_writer), relay(far_reader, writer))

    async with await asyncio.start_server(tunnel, "127.0.0.1", 0) as proxy:
        monkeypatch.setenv("HTTPS_PROXY", f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        monkeypatch.setenv("NO_PROXY", no_proxy)
        assert await ask(wire.config(ca_file=ca_file)) == "hi"
    assert len(seen) == tunnels
    assert all(request.startswith(b"CONNECT 127.0.0.1:") and b"sk-test" not in request for request in seen)


async def test_a_redirect_is_not_followed():
    async with Wire(whole(answer("openai-chat"))) as elsewhere:
        reply = await play(whole(b"", 307, {"location": elsewhere.url}))
    assert (reply.finish.failure.kind, elsewhere.connections) == ("protocol", 0)


async def test_a_closed_port_is_named_with_the_fix():
    failure = (await play(base_url=f"http://127.0.0.1:{free_port()}")).finish.failure
    assert (failure.kind, "refused" in failure.message, "base_url" in failure.message) == ("network", True, True)
