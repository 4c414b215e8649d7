"""`seamreach keys`: makes, lists and revokes named keys, in the local store or through a running gateway."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar
from urllib.parse import quote

import typer

from seamreach.cli.operating import KeyOption, UrlOption, is_remote, local_store, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption, config_files
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.core.store import Store
    from seamreach.governance.access.keys import KeyInfo, KeyRequest
    from seamreach.governance.audit import Record

T = TypeVar("T")

UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 7 * 86_400, "y": 365 * 86_400}

Name = Annotated[str, typer.Argument(metavar="NAME", help="The key's name.")]

keys = typer.Typer(help="Make, list and revoke keys for agents, roles and operators.", no_args_is_help=True)


@keys.command()
def create(
    name: Name,
    agent: Annotated[str | None, typer.Option("--agent", metavar="NAME", help="Call as this agent.")] = None,
    role: Annotated[str | None, typer.Option("--role", metavar="NAME", help="Be a new caller with this role.")] = None,
    operator: Annotated[str | None, typer.Option(metavar="LEVEL", help="viewer, approver or admin.")] = None,
    tenant: Annotated[str | None, typer.Option("--tenant", metavar="NAME", help="The tenant of a role's key.")] = None,
    expires: Annotated[str, typer.Option(metavar="TIME", help="Such as 12h, 30d or never.")] = "90d",
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Make a key, and print it. It cannot be shown again."""
    import msgspec

    from seamreach.cli.terminal import note, print_json, run
    from seamreach.governance.access.keys import KeyInfo, KeyRequest

    wanted = KeyRequest(
        name=name, agent=agent, role=role, operator=operator, tenant=tenant, expires_in_s=_life(expires)
    )
    made = run(
        _ask(url, key, "", KeyInfo, msgspec.json.encode(wanted))
        if is_remote(url, key)
        else _create(wanted, config, data)
    )
    if json:
        print_json(made)
    else:
        print(made.key, flush=True)  # alone, for `KEY=$(seamreach keys create …)`
        note(f"Made {made.name} for {made.kind} {made.holder}. Expires: {_expiry(made)}. It is shown only this once.")


@keys.command("list")
def list_keys(
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """List the stored keys, without their values."""
    from seamreach.cli.terminal import out, print_json, print_table, run
    from seamreach.governance.access.keys import KeyInfo, KeyStore

    async def local() -> list[KeyInfo]:
        async with local_store(config, data) as store:
            return await KeyStore(store).all()

    found = run(_ask(url, key, "", list[KeyInfo]) if is_remote(url, key) else local())
    if json:
        print_json(found)
    elif not found:
        out.print("There are no stored keys. Make one with: seamreach keys create NAME --agent AGENT", soft_wrap=True)
    else:
        headings = ("name", "for", "tenant", "state", "expires")
        rows = ((one.name, f"{one.kind} {one.holder}", one.tenant or "", one.state, _expiry(one)) for one in found)
        print_table(headings, rows)


@keys.command()
def revoke(
    name: Name,
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Revoke a key. Every gateway on the store refuses it within a second."""
    from seamreach.cli.terminal import print_json, run, say
    from seamreach.governance.access.keys import KeyInfo

    revoked = run(
        _ask(url, key, f"/{quote(name, safe='')}/revoke", KeyInfo, b"{}")
        if is_remote(url, key)
        else _revoke(name, config, data)
    )
    if json:
        print_json(revoked)
    else:
        say(f"Revoked {revoked.name}.")


async def _create(wanted: "KeyRequest", config: list[Path] | None, data: Path | None) -> "KeyInfo":
    from seamreach.governance.access.keys import KeyStore
    from seamreach.runtime.config import read_config
    from seamreach.runtime.operations.changes import Author

    settings, author = read_config(config_files(config)).access, Author.local()
    async with local_store(config, data, make=True) as store:
        made = await KeyStore(store).create(wanted, settings, by=author.name)
        await _keep(store, author.record("create key", name=made.name, kind=made.kind, holder=made.holder))
        return made


async def _revoke(name: str, config: list[Path] | None, data: Path | None) -> "KeyInfo":
    from seamreach.governance.access.keys import KeyStore
    from seamreach.runtime.operations.changes import Author

    author = Author.local()
    async with local_store(config, data) as store:
        revoked = await KeyStore(store).revoke(name, by=author.name)
        await _keep(store, author.record("revoke key", name=revoked.name))
        return revoked


async def _keep(store: "Store", record: "Record") -> None:
    from seamreach.core.store.statements import one
    from seamreach.governance.audit import insertion

    await store.transact(one(*insertion(record)))


async def _ask(url: str, key: str | None, path: str, kind: type[T], body: bytes | None = None) -> T:
    async with remote_gateway(url, key) as gateway:
        return await gateway.request(f"/admin/keys{path}", kind, body=body)


def _life(text: str) -> float | None:
    if text == "never":
        return None
    if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d+)?) ?([smhdwy])", text.strip().lower())):
        raise SeamreachError(
            f'--expires cannot be "{text}". Give a number and s, m, h, d, w or y, such as 30d, or never.'
        )
    return float(found[1]) * UNIT_S[found[2]]


def _expiry(key: "KeyInfo") -> str:
    return f"{key.expires_at:%Y-%m-%d %H:%M} UTC" if key.expires_at else "never"
