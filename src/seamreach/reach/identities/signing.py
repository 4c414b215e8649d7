"""Access key and secret key schemes: each request is signed afresh, and the secret key never travels."""

import hmac
import time
from hashlib import sha256
from secrets import token_hex
from urllib.parse import quote, unquote_to_bytes

from yarl import URL

from seamreach.core.errors import KeyPath, import_extra
from seamreach.reach.identities.scheme import Scheme
from seamreach.reach.identities.settings import HmacSettings, SigV4Settings
from seamreach.reach.identities.static import with_raw_query
from seamreach.reach.resources import Resources


class Hmac(Scheme):
    def __init__(self, settings: HmacSettings, resources: Resources, path: KeyPath) -> None:
        super().__init__(resources, path, ("access_key", settings.access_key), ("secret_key", settings.secret_key))

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        access_key, secret_key = await self.values()
        timestamp, nonce = str(int(time.time())), token_hex(16)
        host, digest = url.host_port_subcomponent or "", sha256(body or b"").hexdigest()
        signed = "\n".join((method, host, url.raw_path_qs, timestamp, nonce, digest))
        signature = hmac.digest(secret_key.encode(), signed.encode(), "sha256").hex()
        headers |= {"X-Access-Key": access_key, "X-Timestamp": timestamp, "X-Nonce": nonce, "X-Signature": signature}
        return url


class SigV4(Scheme):
    def __init__(self, settings: SigV4Settings, resources: Resources, path: KeyPath) -> None:
        keys = ("access_key", "secret_key", "session_token")
        super().__init__(resources, path, *((key, getattr(settings, key)) for key in keys))
        auth, request, credentials = (
            import_extra(f"botocore.{name}", extra="bedrock") for name in ("auth", "awsrequest", "credentials")
        )
        self._signer = auth.S3SigV4Auth if settings.service == "s3" else auth.SigV4Auth
        self._request, self._credentials = request.AWSRequest, credentials.Credentials
        self._scope = settings.service, settings.region

    async def authorize(self, method: str, url: URL, headers: dict[str, str], body: bytes | None) -> URL:
        credentials = self._credentials(*await self.values())
        # botocore signs the query as it is written, and AWS checks it as strictly encoded.
        pairs = (f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in url.query.items())
        if self._scope[0] == "s3":  # and so it is with the path, for S3 alone
            segments = (quote(unquote_to_bytes(each), safe="") for each in url.raw_path.split("/"))
            url = url.with_path("/".join(segments), encoded=True, keep_query=True)
        url = with_raw_query(url, "&".join(pairs))
        request = self._request(method, str(url), headers=headers, data=body)
        self._signer(credentials, *self._scope).add_auth(request)
        headers.update(request.headers.items())
        return url
