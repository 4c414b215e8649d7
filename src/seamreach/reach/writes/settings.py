"""The `notify` and `retention` sections of the config."""

from typing import Annotated

from msgspec import Meta

from seamreach.core.config import Section
from seamreach.core.errors import ConfigError
from seamreach.core.secrets import is_reference

MIN_WRITES_DAYS = 30
_SCHEMES = ("http://", "https://")


class NotifySettings(Section, frozen=True, kw_only=True):
    webhook: str | None = None

    def __post_init__(self) -> None:
        if self.webhook is not None and not (is_reference(self.webhook) or self.webhook.startswith(_SCHEMES)):
            raise ConfigError("give a URL that starts with https://, or a secret such as env://NAME.", ("webhook",))


class RetentionSettings(Section, frozen=True, kw_only=True):
    records_days: Annotated[float, Meta(gt=0)] = 90
    writes_days: float = MIN_WRITES_DAYS
    prompts: bool = False
    """Whether a model call's record holds its conversation and answer."""

    def __post_init__(self) -> None:
        if not self.writes_days >= MIN_WRITES_DAYS:
            problem = f"a request id must stay used for at least {MIN_WRITES_DAYS} days. Raise this."
            raise ConfigError(problem, ("writes_days",))
