"""Stand-ins for the chat services' webhooks. They check the token, signature and size, and answer as each does."""

import hashlib
import hmac
import time
from base64 import b64encode
from contextlib import asynccontextmanager

from yarl import URL

from tests.support.downstream import Answer, downstream

TOKEN = "5f1c9e7a-hook-0123456789"
SECRET = "SEC-signing-0123456789"
_TARGETS = {
    "wecom": f"/cgi-bin/webhook/send?key={TOKEN}",
    "dingtalk": f"/robot/send?access_token={TOKEN}",
    "feishu": f"/open-apis/bot/v2/hook/{TOKEN}",
    "slack": f"/services/T01/B01/{TOKEN}",
}


class Chat:
    def __init__(self, service, server):
        self.server = server
        """A `Downstream`: script it for faults."""
        self.webhook = server.url + _TARGETS[service]
        self.messages = []
        signed = {"secret": SECRET} if service in ("dingtalk", "feishu") else {}
        self.config = {"type": service, "webhook": self.webhook, **signed}
        answer = getattr(self, f"_{service}")
        server.default = lambda got: answer(URL(got.target), got) if got.method == "POST" else Answer(status=404)

    def _wecom(self, url, request):
        if url.query.get("key") != TOKEN:
            return Answer({"errcode": 93000, "errmsg": f"invalid webhook url, key {url.query.get('key')}"})
        if request.json["msgtype"] != "text" or len((text := request.json["text"]["content"]).encode()) > 2048:
            return Answer({"errcode": 40058, "errmsg": "text.content exceed max length 2048"})
        return self._post(text, {"errcode": 0, "errmsg": "ok"})

    def _dingtalk(self, url, request):
        if url.query.get("access_token") != TOKEN:
            return Answer({"errcode": 300005, "errmsg": "token is not exist"})
        stamp = url.query.get("timestamp", "0")
        if url.query.get("sign") != _sign(SECRET, f"{stamp}\n{SECRET}") or abs(int(stamp) / 1000 - time.time()) > 3600:
            return Answer({"errcode": 310000, "errmsg": "sign not match"})
        return self._post(request.json["text"]["content"], {"errcode": 0, "errmsg": "ok"})

    def _feishu(self, url, request):
        if url.name != TOKEN:
            return Answer({"code": 19001, "msg": "incoming webhook access token invalid"})
        stamp = request.json.get("timestamp", "0")
        if request.json.get("sign") != _sign(f"{stamp}\n{SECRET}", "") or abs(int(stamp) - time.time()) > 3600:
            return Answer({"code": 19021, "msg": "sign match fail"})
        if request.json["msg_type"] != "text" or len(request.body) > 20_000:
            return Answer({"code": 9499, "msg": "Bad Request"}, status=400)
        return self._post(request.json["content"]["text"], {"code": 0, "msg": "success"})

    def _slack(self, url, request):
        return self._post(request.json["text"], b"ok") if url.name == TOKEN else Answer(b"no_service", status=404)

    def _post(self, text, body):
        self.messages.append(text)
        return Answer(body)


def _sign(key, message):
    return b64encode(hmac.new(key.encode(), message.encode(), hashlib.sha256).digest()).decode()


@asynccontextmanager
async def chat(service="wecom"):
    """Yields a `Chat`, whose `config` is a connector's section."""
    async with downstream() as server:
        yield Chat(service, server)
