"""Which identities a connector can take, and which it uses when no agent asks."""

from seamreach.connector_api import BaseConnector, Identity
from seamreach.core.errors import ConfigError, suggest


def require_logins(connector: BaseConnector) -> None:
    """For a system that knows only user names and passwords."""
    for name, identity in connector.settings.identities.items():
        if identity.basic is None:
            place = (*connector.path, "identities", name)
            raise ConfigError("give this identity as `basic`, with a username and a password.", place)


def own_identity(connector: BaseConnector, discover_as: str | None = None) -> Identity | None:
    """For discovery and probes: by default, the first."""
    identities = connector.identities
    if discover_as is not None and discover_as not in identities:
        problem = f'there is no identity "{discover_as}". {suggest(discover_as, identities)}'
        raise ConfigError(problem, (*connector.path, "discover_as"))
    return identities.get(discover_as or next(iter(identities), ""))
