"""The clouds' own credentials, through their own libraries. Both may block, so they are fetched on a thread."""

import asyncio
import threading
from typing import Any

from yarl import URL

from seamreach.core.errors import import_extra
from seamreach.core.secrets import Redactor, SecretError


class AwsSigner:
    source = "the AWS credential chain"

    def __init__(self, region: str, redactor: Redactor) -> None:
        self._region = region
        self._redactor = redactor
        self._credentials: Any = None
        self._frozen: Any = None

    async def headers(self, url: URL, body: bytes) -> dict[str, str]:
        expiring = getattr(self._credentials, "refresh_needed", None)
        if self._frozen is None or (expiring and expiring()):
            await asyncio.to_thread(self._refresh)
        request = import_extra("botocore.awsrequest", extra="bedrock").AWSRequest("POST", str(url), data=body)
        import_extra("botocore.auth", extra="bedrock").SigV4Auth(self._frozen, "bedrock", self._region).add_auth(
            request
        )
        return dict(request.headers)

    def _refresh(self) -> None:
        session, errors = (import_extra(f"botocore.{name}", extra="bedrock") for name in ("session", "exceptions"))
        try:
            self._credentials = self._credentials or session.get_session().get_credentials()
            self._frozen = self._credentials and self._credentials.get_frozen_credentials()
        except (errors.BotoCoreError, errors.ClientError) as error:
            raise SecretError(f"the AWS credentials cannot be had: {error}") from error
        if self._frozen is None:
            raise SecretError(
                "there are no AWS credentials. Set AWS_BEARER_TOKEN_BEDROCK, or AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, or AWS_PROFILE."
            )
        self._redactor.add(self._frozen.secret_key)
        self._redactor.add(self._frozen.token or "")


class GoogleSigner:
    source = "Google's application default credentials"

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._credentials: Any = None
        self._refreshing = threading.Lock()

    async def headers(self, url: URL, body: bytes) -> dict[str, str]:
        if self._credentials is None or not self._credentials.valid:
            await asyncio.to_thread(self._refresh)
        headers: dict[str, str] = {}
        self._credentials.apply(headers)
        return headers

    def _refresh(self) -> None:
        auth, transport = (import_extra(f"google.auth{name}", extra="vertex") for name in ("", ".transport.requests"))
        with self._refreshing:
            try:
                credentials = self._credentials or auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0]
                if not credentials.valid:
                    credentials.refresh(transport.Request())
            except auth.exceptions.GoogleAuthError as error:
                raise SecretError(
                    f"the Google credentials cannot be had ({error}). Set GOOGLE_APPLICATION_CREDENTIALS, "
                    "or run: gcloud auth application-default login"
                ) from error
            self._redactor.add(credentials.token)
            self._credentials = credentials
