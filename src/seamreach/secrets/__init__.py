"""Secret references, and keeping their values out of everything that we write."""

from seamreach.secrets.redaction import REDACTED, Redactor
from seamreach.secrets.references import Secrets, is_reference
from seamreach.secrets.secret import Secret, SecretError

__all__ = ["REDACTED", "Redactor", "Secret", "SecretError", "Secrets", "is_reference"]
