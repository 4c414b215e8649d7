"""Intent policies, as the config writes them."""

from seamreach.config import Section


class PolicySettings(Section, frozen=True, kw_only=True):
    pass
