"""For connectors that bring their own actions, which the config may only adjust."""

from collections.abc import Mapping

from msgspec.structs import replace

from seamreach.connector_api import ActionSettings
from seamreach.core.errors import ConfigError, KeyPath, suggest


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
