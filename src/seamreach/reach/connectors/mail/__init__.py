"""E-mail, over SMTP."""

from seamreach.reach.connectors.mail.connector import MailConnector

__all__ = ["MailConnector"]
