"""Named keys in the store. Only a key's hash is kept, and a name is never used twice."""

import re
import time
from datetime import UTC, datetime
from hashlib import sha256
from secrets import token_hex
from typing import Literal

from msgspec import Struct

from seamreach.core.errors import SeamreachError, suggest
from seamreach.core.secrets.redaction import KEY_PREFIX
from seamreach.core.store import Row, Store
from seamreach.core.store.statements import one
from seamreach.governance.access.operators import LEVELS
from seamreach.governance.access.settings import DEFAULT_TENANT, AccessSettings

DEFAULT_LIFE_S = 90 * 86_400
MAX_LIFE_S = 100 * 365 * 86_400

Kind = Literal["agent", "role", "operator"]
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._@-]{0,99}")
_COLUMNS = "name, kind, holder, tenant, created_at, created_by, expires_at, revoked_at, revoked_by"


class KeyRequestError(SeamreachError):
    """A key cannot be made or revoked as asked."""


class KeyRequest(Struct, kw_only=True, forbid_unknown_fields=True):
    name: str
    agent: str | None = None
    role: str | None = None
    operator: str | None = None
    tenant: str | None = None
    expires_in_s: float | None = DEFAULT_LIFE_S
    """None is for ever."""


class KeyInfo(Struct, kw_only=True):
    name: str
    kind: Kind
    holder: str
    """The agent, the role or the operator's level."""
    tenant: str | None
    state: Literal["active", "expired", "revoked"]
    created_at: datetime
    created_by: str
    expires_at: datetime | None
    revoked_at: datetime | None
    revoked_by: str | None
    key: str | None = None
    """Given once, when it is made."""


class KeyStore:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def create(self, wanted: KeyRequest, settings: AccessSettings, *, by: str) -> KeyInfo:
        kind, holder, tenant = _holder(wanted, settings)
        if not _NAME.fullmatch(wanted.name):
            raise KeyRequestError("name a key with up to 100 letters, digits, dots, @, _ and -, such as ci-2027.")
        if wanted.expires_in_s is not None and not 0 < wanted.expires_in_s <= MAX_LIFE_S:
            raise KeyRequestError("a key must last more than no time, and at most 100 years.")
        key, now = KEY_PREFIX + token_hex(32), time.time()
        expires_at = wanted.expires_in_s and now + wanted.expires_in_s
        rows = await self._write(
            "INSERT INTO access_keys (name, digest, kind, holder, tenant, created_at, created_by, expires_at) "
            f"VALUES ($1, $2, $3, $4, $5, $6, $7, $8) ON CONFLICT (name) DO NOTHING RETURNING {_COLUMNS}",
            (wanted.name, sha256(key.encode()).hexdigest(), kind, holder, tenant, now, by, expires_at),
        )
        if not rows:
            raise KeyRequestError(f'a key has already had the name "{wanted.name}". Choose another.')
        return _info(rows[0], key)

    async def revoke(self, name: str, *, by: str) -> KeyInfo:
        rows = await self._write(
            "UPDATE access_keys SET revoked_at = COALESCE(revoked_at, $1), revoked_by = COALESCE(revoked_by, $2) "
            f"WHERE name = $3 RETURNING {_COLUMNS}",
            (time.time(), by, name),
        )
        if not rows:
            raise KeyRequestError(f'there is no key "{name}". {suggest(name, [key.name for key in await self.all()])}')
        return _info(rows[0])

    async def all(self) -> list[KeyInfo]:
        return [
            _info(row) for row in await self._store.fetch(f"SELECT {_COLUMNS} FROM access_keys ORDER BY created_at")
        ]

    async def by_digest(self) -> dict[bytes, KeyInfo]:
        rows = await self._store.fetch(f"SELECT digest, {_COLUMNS} FROM access_keys")
        return {bytes.fromhex(row[0]): _info(row[1:]) for row in rows}

    async def revision(self) -> Row:
        """Changes whenever a key is made, is revoked or expires."""
        sql = "SELECT COUNT(*), COUNT(revoked_at), COUNT(*) FILTER (WHERE expires_at <= $1) FROM access_keys"
        return (await self._store.fetch(sql, (time.time(),)))[0]

    async def _write(self, sql: str, values: Row) -> list[Row]:
        return await self._store.transact(one(sql, values))


def _holder(wanted: KeyRequest, settings: AccessSettings) -> tuple[Kind, str, str | None]:
    choices: dict[Kind, list[str]] = {"agent": [*settings.agents], "role": [*settings.roles], "operator": [*LEVELS]}
    given = [kind for kind in choices if getattr(wanted, kind) is not None]
    if len(given) != 1:
        raise KeyRequestError("a key is for one agent, role or operator. Give exactly one of the three.")
    kind, holder = given[0], getattr(wanted, given[0])
    if holder not in choices[kind]:
        what = "operator level" if kind == "operator" else kind
        raise KeyRequestError(f'there is no {what} "{holder}". {suggest(holder, choices[kind])}')
    if kind == "role":
        return kind, holder, wanted.tenant or DEFAULT_TENANT
    if wanted.tenant is not None:
        raise KeyRequestError("only a role's key takes a tenant: an agent has its own, and an operator sees all.")
    return kind, holder, settings.agents[holder].tenant if kind == "agent" else None


def _info(row: Row, key: str | None = None) -> KeyInfo:
    name, kind, holder, tenant, created_at, created_by, expires_at, revoked_at, revoked_by = row
    return KeyInfo(
        name=name,
        kind=kind,
        holder=holder,
        tenant=tenant,
        state="revoked" if revoked_at else "expired" if expires_at and expires_at <= time.time() else "active",
        created_at=datetime.fromtimestamp(created_at, UTC),
        created_by=created_by,
        expires_at=expires_at and datetime.fromtimestamp(expires_at, UTC),
        revoked_at=revoked_at and datetime.fromtimestamp(revoked_at, UTC),
        revoked_by=revoked_by,
        key=key,
    )
