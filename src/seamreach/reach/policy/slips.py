"""Finds a misspelt name in a policy, which would leave the real parameter or action unguarded."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any

from seamreach.core.config import Patterns
from seamreach.core.errors import ConfigError, KeyPath, suggest
from seamreach.governance.access.policies import PolicySettings
from seamreach.governance.access.settings import AccessSettings
from seamreach.reach.catalog import Catalog
from seamreach.reach.policy.rules import takes

_logger = logging.getLogger("seamreach.reach")


def check_policies(access: AccessSettings, catalog: Catalog) -> None:
    """Where a system has yet to name its actions, only a call can tell, and the policy stage refuses it."""
    is_complete = not any(connector.discovers for connector in catalog.connectors.values())
    for path, policy in _policies(access):
        if not (is_complete or catalog.actions.keys() >= set(policy.actions)):
            continue
        for pattern in policy.actions:
            if pattern != "*" and not _schemas([pattern], catalog):  # no error: the action may be yet to come
                place, hint = ".".join(map(str, path)), suggest(pattern, catalog.actions)
                _logger.warning('%s guards nothing with "%s", which matches no action. %s', place, pattern, hint)
        if stray := stray_parameter(policy, catalog):
            known = {name for schema in _schemas(policy.actions, catalog) for name in schema.get("properties", ())}
            problem = f'no action of this policy takes "{stray[1]}". {suggest(stray[1], sorted(known))}'
            raise ConfigError(problem, (*path, *stray))


def stray_parameter(policy: PolicySettings, catalog: Catalog) -> tuple[str, str] | None:
    """The policy's key, and a name under it that none of its actions takes."""
    if (policy.values or policy.fixed) and (schemas := _schemas(policy.actions, catalog)):
        for key, names, taken in (("values", policy.values, takes_path), ("fixed", policy.fixed, takes)):
            for name in names:
                if not any(taken(schema, name) for schema in schemas):
                    return key, name
    return None


def takes_path(schema: dict[str, Any], name: str) -> bool:
    return takes(schema, name) or takes(schema, name.partition(".")[0])


def _schemas(patterns: Sequence[str], catalog: Catalog) -> list[dict[str, Any]]:
    covered = Patterns(patterns)
    return [action.info.params for name, action in catalog.actions.items() if name in covered]


def _policies(access: AccessSettings) -> Iterator[tuple[KeyPath, PolicySettings]]:
    for section, holders in (("roles", access.roles), ("agents", access.agents)):
        for holder, held in holders.items():
            for position, policy in enumerate(held.policies):
                yield (section, holder, "policies", position), policy
