"""The `vault` section of the config."""

from typing import Annotated

from msgspec import Meta

from seamreach.core.config import Section
from seamreach.core.errors import ConfigError


class VaultSettings(Section, frozen=True):
    """How to reach Vault and sign in. What is left out comes from the usual `VAULT_*` variables."""

    url: str | None = None
    token: str | None = None
    role_id: str | None = None
    secret_id: str | None = None
    approle_mount: str = "approle"
    namespace: str | None = None
    ca_file: str | None = None
    refresh_ms: Annotated[int, Meta(gt=0)] = 30_000

    def __post_init__(self) -> None:
        if self.token and self.role_id:
            raise ConfigError("give either `token`, or `role_id` and `secret_id`.")
        for key in ("token", "role_id", "secret_id"):
            if (getattr(self, key) or "").startswith("vault://"):
                raise ConfigError("Vault's own credential cannot be in Vault. Use env://NAME or file://path.", (key,))
