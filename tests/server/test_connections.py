import asyncio
import json
import re

from seamreach import Gateway, create_app
from tests.support.downstream import downstream
from tests.support.gateway import ADMIN_KEY, KEY, crm_config, running_gateway
from tests.support.wire import END, piece

OFFER = (
    f"POST /v1/invoke HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer {KEY}\r\n"
    "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAA\r\n"
).encode()


async def test_a_request_that_offers_http2_is_answered_in_http1(tmp_path):
    first, second = (json.dumps({"action": "crm.contact.read", "params": {"id": id}}).encode() for id in "12")
    async with downstream() as crm, running_gateway(crm_config(crm.url), tmp_path) as served:
        reader, writer = await asyncio.open_connection(*served.url.removeprefix("http://").split(":"))
        writer.write(OFFER + b"Content-Length: %d\r\n\r\n%s" % (len(first), first))
        writer.write(OFFER + b"Transfer-Encoding: chunked\r\nConnection: close\r\n\r\n" + piece(second) + END)
        answers = await asyncio.wait_for(reader.read(), 10)
        writer.close()
    assert (re.findall(rb"HTTP/1.1 (\d+)", answers), len(crm.requests)) == ([b"200", b"200"], 2)


async def test_an_operator_who_hangs_up_in_mid_body_is_no_crash(tmp_path):
    async def hang_up():
        return {"type": "http.disconnect"}

    async def send(message):
        sent.append(message)

    sent, headers = [], [(b"authorization", f"Bearer {ADMIN_KEY}".encode())]
    async with downstream() as crm, Gateway(crm_config(crm.url), data=tmp_path) as gateway:
        scope = {"type": "http", "method": "POST", "path": "/admin/keys", "headers": headers}
        await create_app(gateway)(scope, hang_up, send)
    assert sent[0]["status"] == 400
