"""Secret references, and keeping their values out of everything that we write."""

from seamreach.secrets.redaction import REDACTED, Redactor
from seamreach.secrets.references import Secrets
from seamreach.secrets.secret import Secret, SecretError

__all__ = ["REDACTED", "Redactor", "Secret", "SecretError", "Secrets"]
