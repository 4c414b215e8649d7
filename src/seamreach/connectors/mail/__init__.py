"""E-mail, over SMTP."""

from seamreach.core.errors import import_extra

import_extra("aiosmtplib", extra="mail")
