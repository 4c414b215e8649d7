"""Builds the connectors of a config, and the one table of the actions that they declare."""

from collections.abc import Awaitable, Mapping
from dataclasses import dataclass
from inspect import isawaitable
from typing import TypeVar

from seamreach.access.callers import Caller
from seamreach.access.settings import AccessSettings, Effect
from seamreach.config import parse
from seamreach.errors import ConfigError, KeyPath, suggest
from seamreach.reach.connector import BaseConnector
from seamreach.reach.connectors import connector_type
from seamreach.reach.envelope import ActionInfo
from seamreach.reach.identities.identity import Identity
from seamreach.reach.names import ACTION_NAME, tool_name
from seamreach.reach.policy.visibility import shown_to
from seamreach.reach.resources import Resources
from seamreach.reach.settings import ActionSettings, ReachSettings
from seamreach.schema.validation import SchemaError, Validator, closed

T = TypeVar("T")

DEFAULT_TIMEOUT_MS = 10_000
DEFAULT_MAX_TIMEOUT_MS = 60_000


@dataclass(frozen=True, slots=True, kw_only=True)
class Action:
    name: str
    effect: Effect
    info: ActionInfo
    settings: ActionSettings
    validator: Validator
    connector: BaseConnector
    identities: Mapping[str, Identity]
    timeout_ms: int
    max_timeout_ms: int

    def identity_for(self, caller: Caller) -> Identity | None:
        return self.identities.get(caller.identities.get(self.connector.name, ""))

    def is_open_to(self, caller: Caller) -> bool:
        has_identity = not self.identities or self.identity_for(caller) is not None
        return has_identity and caller.grants.permit(self.name, self.effect)


class Catalog:
    def __init__(self) -> None:
        self.connectors: dict[str, BaseConnector] = {}
        self.actions: dict[str, Action] = {}
        self.tools: dict[str, Action] = {}
        """The same actions, by `tool_name`."""
        self._open: dict[Caller, list[ActionInfo]] = {}

    def open_to(self, caller: Caller) -> list[ActionInfo]:
        if caller not in self._open:
            self._open[caller] = [
                shown_to(caller, action.info) for action in self.actions.values() if action.is_open_to(caller)
            ]
        return self._open[caller]

    async def load(self, settings: ReachSettings, resources: Resources, *, strict: bool) -> None:
        """With `strict`, every secret must be readable now. Close the catalog even if this fails."""
        for name, section in settings.connectors.items():
            path = ("connectors", name)
            kind = connector_type(section.get("type"), (*path, "type"))
            connector = self.connectors[name] = kind(name, parse(section, kind.Settings, path), resources)
            identities = {
                identity: Identity(identity, credential, resources, (*path, "identities", identity))
                for identity, credential in connector.settings.identities.items()
            }
            for held in identities.values():
                await held.load(strict=strict)
            declarations = await _settled(connector.declare_actions())
            if not isinstance(declarations, Mapping):
                raise ConfigError("declare_actions must return a map from each action's name to its settings.", path)
            for action, declared in declarations.items():
                place = (*path, "actions", action)
                parsed = declared if isinstance(declared, ActionSettings) else parse(declared, ActionSettings, place)
                self._add(_build_action(action, parsed, connector, identities, place), place)

    def check_identities(self, access: AccessSettings) -> None:
        for section, holders in (("roles", access.roles), ("agents", access.agents)):
            for holder, held in holders.items():
                for connector, identity in held.identities.items():
                    path = (section, holder, "identities", connector)
                    if connector not in self.connectors:
                        hint = suggest(connector, self.connectors)
                        raise ConfigError(f'there is no connector "{connector}". {hint}', path)
                    if identity not in (known := self.connectors[connector].settings.identities):
                        raise ConfigError(f'{connector} has no identity "{identity}". {suggest(identity, known)}', path)

    async def aclose(self) -> None:
        for connector in self.connectors.values():
            await _settled(connector.close())

    def _add(self, action: Action, path: KeyPath) -> None:
        tool = tool_name(action.name)
        if other := self.tools.get(tool):
            raise ConfigError(
                f'{other.name} of connector {other.connector.name} is already the tool "{tool}". Rename one.',
                path,
            )
        self.actions[action.name] = self.tools[tool] = action


async def _settled(value: T | Awaitable[T]) -> T:
    """The result of a method that may be sync or async."""
    return await value if isawaitable(value) else value  # type: ignore[return-value,unused-ignore]


def _build_action(
    name: str, settings: ActionSettings, connector: BaseConnector, identities: Mapping[str, Identity], path: KeyPath
) -> Action:
    if not ACTION_NAME.fullmatch(name):
        raise ConfigError("name an action with letters, digits, dots, _ and -, such as crm.contact.read.", path)
    schema = closed({"type": "object", **(settings.params or {})})
    if schema["type"] != "object":
        raise ConfigError("parameters have names, so their schema must have `type: object`.", (*path, "params"))
    try:
        validator = Validator(schema)
    except SchemaError as error:
        raise ConfigError(str(error), (*path, "params")) from None
    chosen = settings.timeout_ms or connector.settings.timeout_ms
    ceiling = connector.settings.max_timeout_ms or max(DEFAULT_MAX_TIMEOUT_MS, chosen or 0)
    if chosen and chosen > ceiling:
        raise ConfigError(
            f"{chosen} is above the connector's max_timeout_ms, {ceiling}. Lower it, or raise that.",
            (*(path if settings.timeout_ms else connector.path), "timeout_ms"),
        )
    effect = settings.effect or "write"
    return Action(
        name=name,
        effect=effect,
        info=ActionInfo(name, settings.description, schema, effect),
        settings=settings,
        validator=validator,
        connector=connector,
        identities=identities,
        timeout_ms=chosen or min(DEFAULT_TIMEOUT_MS, ceiling),
        max_timeout_ms=ceiling,
    )
