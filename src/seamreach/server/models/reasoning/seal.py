"""Seals bytes, so that only the gateway can read them, and only for the holder that they were sealed for.

It is SIV from the standard library's parts: an HMAC of the content is both the tag and the seed of the key stream.
"""

import hmac
from base64 import b64decode, b64encode
from hashlib import shake_256

PREFIX = "SRv1"
"""Four base64 characters, so that a whole token is base64, as clients expect of a signature."""
_TAG_BYTES = 32


class Seal:
    def __init__(self, secret: bytes, holder: bytes) -> None:
        self._tag_key = hmac.digest(secret, b"tag " + holder, "sha256")
        self._stream_key = hmac.digest(secret, b"stream " + holder, "sha256")

    def close(self, content: bytes) -> str:
        tag = hmac.digest(self._tag_key, content, "sha256")
        return PREFIX + b64encode(tag + self._masked(content, tag)).decode()

    def open(self, token: str) -> bytes | None:
        """None for a token that was changed, made up, or sealed for another holder."""
        try:
            sealed = b64decode(token.removeprefix(PREFIX), validate=True)
        except ValueError:
            return None
        tag = sealed[:_TAG_BYTES]
        content = self._masked(sealed[_TAG_BYTES:], tag)
        return content if hmac.compare_digest(tag, hmac.digest(self._tag_key, content, "sha256")) else None

    def _masked(self, data: bytes, tag: bytes) -> bytes:
        mask = shake_256(self._stream_key + tag).digest(len(data))
        return (int.from_bytes(data) ^ int.from_bytes(mask)).to_bytes(len(data))
