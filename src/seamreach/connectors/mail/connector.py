"""Sends one message on one SMTP connection, to recipients in the allowed domains only."""

import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import aiosmtplib

from seamreach.connector_api import (
    ActionSettings,
    BaseConnector,
    Context,
    Declarations,
    Identity,
    ReachError,
    Resources,
)
from seamreach.connectors.details import as_detail
from seamreach.connectors.logins import require_logins
from seamreach.connectors.mail.addresses import CONTROL, Domains, Mailbox, mailbox
from seamreach.connectors.mail.message import compose
from seamreach.connectors.mail.settings import MailSettings
from seamreach.connectors.ready_made import adjusted
from seamreach.core.errors import ConfigError
from seamreach.core.net.tls import client_tls
from seamreach.core.secrets import SecretError

_FIELDS = ("to", "cc", "bcc")
_CLOSING, _NEEDS_LOGIN = 421, 530


class MailConnector(BaseConnector):
    Settings = MailSettings
    settings: MailSettings

    def __init__(self, name: str, settings: MailSettings, resources: Resources) -> None:
        super().__init__(name, settings, resources)
        require_logins(self)
        key = "from"
        try:
            self._sender = mailbox(settings.sender)
            key = "allowed_domains"
            self._domains = Domains(settings.allowed_domains)
            key = "ca_file"
            self._tls = (
                None if settings.connection[0] == "none" else client_tls(settings.ca_file, folder=resources.folder)
            )
        except (ValueError, OSError) as error:
            raise ConfigError(f"{error}.", (*self.path, key)) from None

    def declare_actions(self) -> Declarations:
        one = {"type": "string", "maxLength": 400}
        addresses = {"anyOf": [one, {"type": "array", "items": one, "maxItems": self.settings.max_recipients}]}
        properties = dict.fromkeys(_FIELDS, addresses) | {
            "subject": {"type": "string", "maxLength": 998},
            "text": {"type": "string", "description": "The body, as plain text."},
        }
        send = ActionSettings(
            description=f"Send an e-mail. Allowed recipient domains: {', '.join(self.settings.allowed_domains)}.",
            params={"properties": properties, "required": ["to", "subject", "text"]},
            effect="write",
        )
        return adjusted({f"{self.name}.send": send}, self.settings.actions, self.path)

    def validate_params(self, action: str, params: dict[str, Any]) -> None:
        settings = self.settings
        everyone = [recipient for field in _FIELDS for recipient in _listed(params, field)]
        if not 0 < len(everyone) <= settings.max_recipients:
            raise ValueError(f"give from 1 to {settings.max_recipients} recipients, over to, cc and bcc")
        if CONTROL.search(params["subject"]):
            raise ValueError("subject must be one line of text")
        if (size := len(params["text"].encode())) > settings.max_text_bytes:
            raise ValueError(f"text takes {size} bytes, and may take {settings.max_text_bytes}")
        if outside := [recipient.address for recipient in everyone if recipient.domain not in self._domains]:
            raise ReachError(
                "policy_violation",
                f"Mail may not go to {', '.join(outside)}, so nothing was sent. "
                f"The allowed domains are: {', '.join(settings.allowed_domains)}.",
                details={"recipients": outside},
            )

    async def invoke(self, action: str, params: dict[str, Any], context: Context) -> Any:
        context.may_have_run = False
        to, cc, bcc = (_listed(params, field) for field in _FIELDS)
        own_id = f"<{context.idempotency_key}@{self._sender.domain}>"
        shown = {"From": [self._sender], "To": to, "Cc": cc}
        message = compose(shown, subject=params["subject"], text=params["text"], message_id=own_id)
        async with self._session(context.identity) as smtp:
            await smtp.mail(self._sender.address)
            accepted, refused = await self._offer(smtp, [recipient.address for recipient in (*to, *cc, *bcc)])
            context.may_have_run = True
            try:
                await smtp.data(message)
            except aiosmtplib.SMTPDataError as error:
                if not 400 <= error.code < 600:
                    raise
                context.may_have_run = False
                problem = f"{self.name} refused the message: {self._reply(error)}"
                raise ReachError("upstream_rejected", problem, retryable=error.code < 500) from None
        result = {"message_id": own_id, "accepted": accepted, "refused": refused}
        if refused:
            result["note"] = "The refused recipients did not get it. The others did: do not send it to them again."
        return result

    async def probe(self, instance: str) -> None:
        async with self._session(None) as smtp:
            await smtp.noop()

    async def _offer(self, smtp: aiosmtplib.SMTP, addresses: list[str]) -> tuple[list[str], list[dict[str, Any]]]:
        """Returns those that the server accepts, and those that it refuses. Raises if it accepts none."""
        accepted: list[str] = []
        refused: list[dict[str, Any]] = []
        for address in dict.fromkeys(addresses):
            try:
                await smtp.rcpt(address)
                accepted.append(address)
            except aiosmtplib.SMTPRecipientRefused as error:
                if error.code in (_CLOSING, _NEEDS_LOGIN):
                    raise
                refused.append({"address": address, "reason": self._reply(error), "temporary": error.code < 500})
        if not accepted:
            raise ReachError(
                "upstream_rejected",
                f"{self.name} refused every recipient, so nothing was sent: {refused[0]['reason']}",
                retryable=all(refusal["temporary"] for refusal in refused),
                details={"refused": refused},
            )
        return accepted, refused

    @asynccontextmanager
    async def _session(self, identity: Identity | None) -> AsyncIterator[aiosmtplib.SMTP]:
        security, port = self.settings.connection
        smtp = aiosmtplib.SMTP(
            hostname=self.settings.host, port=port, local_hostname=self._sender.domain, timeout=None,
            use_tls=security == "tls", start_tls=security == "starttls", tls_context=self._tls,
        )  # fmt: skip
        try:
            await smtp.connect()
            if identity:
                await smtp.login(*await identity.login())
            yield smtp
            if smtp.transport and not smtp.transport.is_closing():
                smtp.transport.write(b"QUIT\r\n")  # type: ignore[attr-defined]  # waiting could only spoil a success
        except aiosmtplib.SMTPResponseException as error:
            problem = f"{self.name} refused the gateway: {self._reply(error)}"
            fix = "" if error.code < 500 else " An operator must check its identity, `from` and `security`."
            raise ReachError("upstream_failed", f"{problem}.{fix}", retryable=error.code < 500) from None
        except (aiosmtplib.SMTPException, OSError, SecretError) as error:
            passing = isinstance(error, OSError) and not isinstance(error.__cause__ or error, ssl.SSLError)
            raise ReachError("upstream_failed", f"{self.name} failed: {error}", retryable=passing) from None
        finally:
            smtp.close()

    def _reply(self, error: aiosmtplib.SMTPResponseException) -> str:
        return f"{error.code} {as_detail(error.message, self.resources.secrets.redactor.redact)}"


def _listed(params: dict[str, Any], field: str) -> list[Mailbox]:
    given = params.get(field) or []
    return [mailbox(text) for text in ([given] if isinstance(given, str) else given)]
