"""E-mail, over SMTP."""

from seamreach.errors import import_extra

import_extra("aiosmtplib", extra="mail")
