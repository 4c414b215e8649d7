"""What connectors with ready-made actions, and those that sign in with a password, have in common."""

from collections.abc import Mapping

from msgspec.structs import replace

from seamreach.errors import ConfigError, KeyPath, suggest
from seamreach.reach.connector import BaseConnector
from seamreach.reach.settings import ActionSettings


def adjusted(
    ready: Mapping[str, ActionSettings], configured: Mapping[str, ActionSettings], path: KeyPath
) -> dict[str, ActionSettings]:
    """The `ready` actions, under what the `actions` key of the connector at `path` says about them."""
    actions = dict(ready)
    for name, settings in configured.items():
        place = (*path, "actions", name)
        if (own := ready.get(name)) is None:
            raise ConfigError(f'this connector has no action "{name}". {suggest(name, ready)}', place)
        for key in ("params", "effect"):
            if getattr(settings, key) not in (None, getattr(own, key)):
                raise ConfigError("the connector decides this. Remove it.", (*place, key))
        description = settings.description or own.description
        actions[name] = replace(settings, description=description, params=own.params, effect=own.effect)
    return actions


def require_logins(connector: BaseConnector) -> None:
    """For a system that knows only user names and passwords."""
    for name, identity in connector.settings.identities.items():
        if identity.basic is None:
            place = (*connector.path, "identities", name)
            raise ConfigError("give this identity as `basic`, with a username and a password.", place)
