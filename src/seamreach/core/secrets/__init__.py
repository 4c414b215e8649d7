"""Secret references, and keeping their values out of everything that we write."""

from seamreach.core.secrets.redaction import REDACTED, Redactor
from seamreach.core.secrets.references import Secrets, is_reference
from seamreach.core.secrets.secret import Secret, SecretError

__all__ = ["REDACTED", "Redactor", "Secret", "SecretError", "Secrets", "is_reference"]
