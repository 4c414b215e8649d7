"""Why a credential did not get its bearer in. The messages are for that bearer."""

from seamreach.core.errors import SeamreachError


class CredentialError(SeamreachError):
    """The credential is not good."""


class UnverifiableError(SeamreachError):
    """The credential cannot be checked right now, and may well be good."""
