"""Finds a caller by name or by key. Keys are looked up by their digest, so timing says nothing about them."""

from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path

from seamreach.access.callers import Caller, build_caller
from seamreach.access.settings import AccessSettings
from seamreach.errors import ConfigError, KeyPath, SeamreachError, suggest
from seamreach.secrets import SecretError, Secrets


@dataclass(frozen=True)
class Directory:
    callers: dict[str, Caller] = field(default_factory=dict)
    agent_keys: dict[bytes, Caller] = field(default_factory=dict)
    admin_keys: set[bytes] = field(default_factory=set)

    def agent(self, name: str) -> Caller:
        if name not in self.callers:
            raise SeamreachError(
                f'there is no agent "{name}" under `agents` in the config. {suggest(name, self.callers)}'
            )
        return self.callers[name]

    def authenticate(self, key: bytes) -> Caller | None:
        return self.agent_keys.get(sha256(key).digest())

    def is_admin(self, key: bytes) -> bool:
        return sha256(key).digest() in self.admin_keys


async def build_directory(settings: AccessSettings, shared: Secrets, *, folder: Path, strict: bool) -> Directory:
    """Unless `strict`, a key that cannot be read is left out."""
    directory = Directory()
    owners: dict[bytes, KeyPath] = {}

    async def read_digest(reference: str | None, secrets: Secrets, path: KeyPath) -> bytes | None:
        if reference is None:
            return None
        try:
            key = (await secrets.resolve(reference, path).read()).strip()
        except SecretError as error:
            if strict:
                raise ConfigError(str(error), path) from None
            return None
        if not key or not key.isprintable():
            raise ConfigError("a key must be one line of text, and not empty. `seamreach init` generates some.", path)
        digest = sha256(key.encode()).digest()
        if owners.setdefault(digest, path) != path:
            raise ConfigError(f"this is the same key as {'.'.join(map(str, owners[digest]))}. Give each its own.", path)
        return digest

    if digest := await read_digest(settings.admin.key, shared, ("admin", "key")):
        directory.admin_keys.add(digest)
    for name, agent in settings.agents.items():
        own = Secrets(folder)
        caller = directory.callers[name] = build_caller(name, agent, settings.roles, own.redactor)
        if digest := await read_digest(agent.key, own, ("agents", name, "key")):
            directory.agent_keys[digest] = caller
    return directory
