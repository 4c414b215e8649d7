"""How an operator's command reaches what it works on: the local store, or a running gateway."""

import os
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeGuard, TypeVar
from urllib.parse import urlencode

import typer

from seamreach.cli.options import config_files, data_folder, gateway_url
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.core.store import Store
    from seamreach.reach.remote import RemoteGateway
    from seamreach.runtime.config import Config
    from seamreach.runtime.gateway import Gateway

T = TypeVar("T")

UrlOption = Annotated[
    str | None, typer.Option("--url", metavar="URL", callback=gateway_url, help="Ask a running gateway.")
]
KeyOption = Annotated[
    str | None, typer.Option("--key", metavar="KEY", help="An operator's key, for --url. Or set SEAMREACH_ADMIN_KEY.")
]


def checked(kind: type[T], **options: Any) -> T:
    """Options as the query that the admin API takes, under the same rules."""
    import msgspec

    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).partition(" - at `$.")
        raise SeamreachError(f"--{name.strip('`')}: {problem}. See --help.") from None


def query_string(query: Any) -> str:
    return urlencode({name: value for name in query.__struct_fields__ if (value := getattr(query, name)) is not None})


def is_remote(url: str | None, key: str | None) -> TypeGuard[str]:
    """Whoever gives a key means a gateway, and must not be shown the local store, or change it, in its place."""
    if url is None and key is not None:
        raise SeamreachError("--key is for a running gateway. Add --url, or leave it out to work on the local store.")
    return url is not None


def remote_gateway(url: str, key: str | None, *, agents_too: bool = False) -> "aclosing[RemoteGateway]":
    from seamreach.reach.remote import RemoteGateway

    key = key or os.environ.get("SEAMREACH_ADMIN_KEY") or (os.environ.get("SEAMREACH_KEY") if agents_too else None)
    if not key:
        raise SeamreachError("--url needs an operator's key. Give it as --key, or set SEAMREACH_ADMIN_KEY.")
    return aclosing(RemoteGateway(url, key=key))


@asynccontextmanager
async def local_store(config: list[Path] | None, data: Path | None, *, make: bool = False) -> AsyncIterator["Store"]:
    """The config's cluster, if it names one, or else the data folder."""
    from seamreach.core.secrets import Secrets
    from seamreach.runtime.services import make_store

    loaded, folder = _locate(config, data, make=make)
    with closing(Secrets(loaded.document.folder, vault=loaded.access.vault)) as secrets:
        store = make_store(loaded.runtime.cluster, secrets, folder)
        await store.open()
        async with aclosing(store):
            yield store


def local_gateway(config: list[Path] | None, data: Path | None) -> "Gateway":
    """One on the same store as those that serve, so that they hear of what it changes."""
    from seamreach.runtime.gateway import Gateway

    return Gateway(config_files(config), data=_locate(config, data, make=False)[1], strict=False)


def _locate(config: list[Path] | None, data: Path | None, *, make: bool) -> tuple["Config", Path]:
    from seamreach.core.store.sqlite import FILE_NAME
    from seamreach.runtime.config import read_config

    folder = data_folder(config, data)
    loaded = read_config(config if data else config_files(config, required=False))
    if not (make or loaded.runtime.cluster or (folder / FILE_NAME).exists()):
        raise SeamreachError(f"{folder} holds no records. Name their folder with --data, or a gateway with --url.")
    return loaded, folder
