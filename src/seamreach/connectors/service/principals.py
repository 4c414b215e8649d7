"""Carries the caller and its identity to a service, where they are rebuilt as a connector knows them."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, lru_cache
from typing import Any

import msgspec

from seamreach.connectors.service.protocol import Principal
from seamreach.core import exact_json
from seamreach.core.config import parse
from seamreach.core.errors import KeyPath
from seamreach.core.secrets import Redactor, Secret, Secrets, is_reference
from seamreach.governance.access.callers import Caller, build_caller
from seamreach.governance.access.settings import AgentSettings
from seamreach.reach.connector import BaseConnector, Context
from seamreach.reach.identities.identity import Identity
from seamreach.reach.identities.settings import IdentitySettings
from seamreach.reach.policy.rules import rules_for
from seamreach.reach.resources import Resources

_decode_principal = exact_json.decoder(Principal)


class Packer:
    def __init__(self, connector: BaseConnector) -> None:
        self._identities = connector.settings.identities
        self._secret: Callable[[str], Secret] = cache(connector.resources.secrets.resolve)

    async def pack(self, action: str, context: Context) -> msgspec.Raw:
        """Raises `SecretError`."""
        principal = Principal(context.agent, context.tenant, list(rules_for(context.caller, action).policies))
        if context.identity:
            principal.identity = name = context.identity.name
            principal.credential = await self._resolved(msgspec.to_builtins(self._identities[name]))
        return msgspec.Raw(exact_json.encode(principal))

    async def _resolved(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: await self._resolved(item) for key, item in value.items() if item is not None}
        return await self._secret(value).read() if isinstance(value, str) and is_reference(value) else value


class Unpacker:
    def __init__(self, resources: Resources) -> None:
        self._resources = replace(resources, secrets=_Values(resources.secrets.redactor))
        self.unpack = lru_cache(maxsize=4096)(self._unpack)
        self._identity = lru_cache(maxsize=256)(self._build_identity)  # an OAuth token outlasts a call

    def _unpack(self, packed: bytes) -> tuple[Caller, Identity | None]:
        principal = _decode_principal(packed)
        agent = parse({"tenant": principal.tenant, "policies": principal.policies}, AgentSettings)
        caller = build_caller(principal.agent, agent, {}, place=f"agents.{principal.agent}")
        if principal.identity is None:
            return caller, None
        return caller, self._identity(principal.identity, msgspec.json.encode(principal.credential))

    def _build_identity(self, name: str, credential: bytes) -> Identity:
        settings = parse(msgspec.json.decode(credential), IdentitySettings)
        return Identity(name, settings, self._resources, ("identities", name))


class _Value(Secret):
    def __init__(self, value: str, path: KeyPath, redactor: Redactor) -> None:
        super().__init__(f"the gateway's {'.'.join(map(str, path))}", redactor)
        self._value = value

    async def _fetch(self) -> str:
        return self._value


class _Values(Secrets):
    """What the gateway sends is a value, and never names a file or a variable of the service's."""

    def __init__(self, redactor: Redactor) -> None:
        self.redactor = redactor

    def resolve(self, reference: str, path: KeyPath = ()) -> Secret:
        return _Value(reference, path, self.redactor)
