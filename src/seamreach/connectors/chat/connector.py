"""Posts text to one group chat. The webhook's URL is the credential, so it and its token are secrets."""

import time
from collections.abc import Awaitable, Callable
from typing import Any

import msgspec
from yarl import URL

from seamreach.connector_api import (
    ActionSettings,
    BaseConnector,
    ConnectorSettings,
    Context,
    Declarations,
    ReachError,
    Resources,
)
from seamreach.connectors.chat.answers import judge
from seamreach.connectors.chat.services import SERVICES
from seamreach.connectors.ready_made import adjusted
from seamreach.core.errors import ConfigError
from seamreach.core.net import NetworkError, base_url
from seamreach.core.secrets import SecretError

MAX_ANSWER_BYTES = 64_000
_JSON = {"Content-Type": "application/json; charset=utf-8"}


class ChatSettings(ConnectorSettings, frozen=True, kw_only=True):
    webhook: str
    secret: str | None = None
    allow_markup: bool = False
    actions: dict[str, ActionSettings] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.type not in SERVICES:
            raise ConfigError(f"name the service: {', '.join(SERVICES)}.", ("type",))
        if self.secret and not SERVICES[self.type].signature:
            raise ConfigError(f"{SERVICES[self.type].title} webhooks are not signed. Remove this.", ("secret",))
        if self.identities:
            raise ConfigError("the webhook is the identity. Add a connector for each webhook.", ("identities",))


class ChatConnector(BaseConnector):
    Settings = ChatSettings
    settings: ChatSettings

    def __init__(self, name: str, settings: ChatSettings, resources: Resources) -> None:
        self._service = SERVICES[settings.type]
        super().__init__(name, msgspec.structs.replace(settings, rate=settings.rate or self._service.rate), resources)
        resolve = resources.secrets.resolve
        self._webhook = resolve(settings.webhook, (*self.path, "webhook"))
        self._secret = resolve(settings.secret, (*self.path, "secret")) if settings.secret else None

    def own_secrets(self) -> dict[str, Callable[[], Awaitable[object]]]:
        return {"webhook": self._url, "secret": self._secret.read} if self._secret else {"webhook": self._url}

    def declare_actions(self) -> Declarations:
        text = {"type": "string", "description": f"Plain text, up to {self._service.max_bytes} bytes of UTF-8."}
        send = ActionSettings(
            description=f"Post a message to the {self.name} chat on {self._service.title}.",
            params={"properties": {"text": text}, "required": ["text"]},
            effect="write",
        )
        return adjusted({f"{self.name}.chat.send": send}, self.settings.actions, self.path)

    def validate_params(self, action: str, params: dict[str, Any]) -> None:
        service, text = self._service, self._text(params)
        if not text.strip():
            raise ValueError("text is empty")
        size = len(msgspec.json.encode(text) if service.counts_json else text.encode())
        if size > service.max_bytes:
            raise ValueError(
                f"text takes {size} bytes, and {service.title} allows {service.max_bytes}. Shorten it, or split it"
            )

    async def invoke(self, action: str, params: dict[str, Any], context: Context) -> Any:
        context.may_have_run = False
        try:
            url, body = await self._request(self._text(params))
            context.may_have_run = True
            response, answer, _ = await self.resources.write_http.fetch(
                "POST",
                url,
                headers=_JSON,
                body=body,
                limit=MAX_ANSWER_BYTES,
                connect_timeout_s=context.connect_timeout_s,
            )
            context.upstream_status = response.status
        except NetworkError as error:
            context.may_have_run = error.sent
            raise ReachError("upstream_failed", f"{self.name} failed: {error}.", retryable=True) from None
        except SecretError as error:
            raise ReachError("upstream_failed", f"The webhook for {self.name} is not available: {error}") from None
        judge(self._service, response, answer, context, self.resources.secrets.redactor.redact)
        return {"sent": True}

    async def probe(self, instance: str) -> None:
        """Asks for the host's front page, without the token: the services offer no check that posts nothing."""
        response = await self.resources.http.send("HEAD", (await self._url()).origin(), headers={})
        response.close()
        if response.status >= 500:
            raise ReachError("upstream_failed", f"{self._service.title} answered with HTTP {response.status}.")

    def _text(self, params: dict[str, Any]) -> str:
        text: str = params["text"]
        return text if self.settings.allow_markup else self._service.escape(text)

    async def _request(self, text: str) -> tuple[URL, bytes]:
        url, body = await self._url(), self._service.body(text)
        if not self.settings.allow_markup:
            body |= self._service.plain
        if self._secret and (signature := self._service.signature):
            fields = signature.fields(await self._secret.read(), time.time())
            # It does not cover the text, so it would serve for any message in the next hour.
            self.resources.secrets.redactor.add(fields["sign"], owner=(*self.path, "secret"))
            if signature.place == "query":
                url = url.update_query(fields)
            else:
                body |= fields
        return url, msgspec.json.encode(body)

    async def _url(self) -> URL:
        try:
            url = base_url(await self._webhook.read(), ())
        except ConfigError:
            raise SecretError("expected the webhook's whole URL, starting with https://.") from None
        for token in [*url.query.values()] or [url.name]:
            self.resources.secrets.redactor.add(token, owner=(*self.path, "webhook"))
        return url
