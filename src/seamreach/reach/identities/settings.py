"""An identity, as the config writes it."""

from seamreach.config import Section


class IdentitySettings(Section, frozen=True):
    bearer: str
