"""The `notify` and `retention` sections of the config."""

from seamreach.config import Section


class NotifySettings(Section, frozen=True, kw_only=True):
    pass


class RetentionSettings(Section, frozen=True, kw_only=True):
    pass
