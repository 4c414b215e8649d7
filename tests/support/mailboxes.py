"""A real SMTP server (aiosmtpd) on loopback, which keeps what it accepts."""

import asyncio
import ssl
from contextlib import asynccontextmanager
from email import message_from_bytes, policy

import trustme
from aiosmtpd.smtp import SMTP, AuthResult

USER, PASSWORD = "mailer", "smtp-password-0123456789"


class Mailbox:
    def __init__(self):
        self.config = {}
        """A connector's section. With a login, its identity is `sender`."""
        self.envelopes = []
        self.refusals = {}
        """The reply to give for a recipient, by address."""
        self.data_reply = "250 OK"
        self.stall_at = None
        """`RCPT` or `DATA`."""
        self.sessions = []

    @property
    def messages(self):
        return [message_from_bytes(envelope.content, policy=policy.default) for envelope in self.envelopes]

    @property
    def connections(self):
        return sum(session.transport is not None for session in self.sessions)

    async def handle_RCPT(self, server, session, envelope, address, options):
        await asyncio.sleep(3600 if self.stall_at == "RCPT" else 0)
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if self.data_reply.startswith("250"):
            self.envelopes.append(envelope)
        await asyncio.sleep(3600 if self.stall_at == "DATA" else 0)
        return self.data_reply


def _authenticate(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (USER.encode(), PASSWORD.encode()), handled=False)


@asynccontextmanager
async def mailbox(*, security="none", folder=None):
    """With `starttls` or `tls` it asks for a login too, and writes its CA's certificate in `folder`."""
    box, options, tls = Mailbox(), {}, None
    box.config = {"type": "mail", "host": "127.0.0.1", "from": "Support <support@example.com>"}
    if security != "none":
        authority, tls = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        authority.cert_pem.write_to_path(folder / "smtp-ca.pem")
        identities = {"sender": {"basic": {"username": USER, "password": PASSWORD}}}
        box.config |= {"security": security, "ca_file": str(folder / "smtp-ca.pem"), "identities": identities}
        options = {"authenticator": _authenticate, "auth_require_tls": False}
    if security == "starttls":
        options |= {"tls_context": tls, "require_starttls": True, "auth_required": True, "auth_require_tls": True}

    def session():
        box.sessions.append(SMTP(box, hostname="mail.example.com", **options))
        return box.sessions[-1]

    loop = asyncio.get_running_loop()
    server = await loop.create_server(session, "127.0.0.1", 0, ssl=tls if security == "tls" else None)
    box.config |= {"port": server.sockets[0].getsockname()[1], "allowed_domains": ["example.com"]}
    try:
        yield box
    finally:
        server.close()
        for open_session in box.sessions:
            if open_session.transport:
                open_session.transport.abort()
        await asyncio.sleep(0)
