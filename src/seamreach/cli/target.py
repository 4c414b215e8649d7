"""The target of an operator's command: the local store, or a running gateway."""

import os
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import aclosing, asynccontextmanager, closing
from dataclasses import dataclass
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar
from urllib.parse import urlencode

import typer

from seamreach.cli.options import ConfigOption, DataOption, JsonOption, config_files, data_folder, gateway_url
from seamreach.cli.terminal import json_text, print_json, run, say
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from msgspec import Struct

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


@dataclass(frozen=True)
class AdminTarget:
    """The options that every operator's command takes, and the store or gateway that they name."""

    url: UrlOption = None
    key: KeyOption = None
    config: ConfigOption = None
    data: DataOption = None
    json: JsonOption = False

    @property
    def is_remote(self) -> bool:
        # Whoever gives a key means a gateway, and must not be shown the local store, or change it, in its place.
        if self.url is None and self.key is not None:
            raise SeamreachError(
                "--key is for a running gateway. Add --url, or leave it out to work on the local store."
            )
        return self.url is not None

    def remote(self, *, agents_too: bool = False) -> "aclosing[RemoteGateway]":
        from seamreach.reach.remote import RemoteGateway

        key = self.key or os.environ.get("SEAMREACH_ADMIN_KEY") or (agents_too and os.environ.get("SEAMREACH_KEY"))
        if not key:
            raise SeamreachError("--url needs an operator's key. Give it as --key, or set SEAMREACH_ADMIN_KEY.")
        return aclosing(RemoteGateway(self.url or "", key=key))

    async def request(self, path: str, kind: type[T], body: object = None) -> T:
        """Sends one request to the admin API, and reads the answer as a `kind`. With a body, it is a POST."""
        async with self.remote() as gateway:
            return await gateway.request(
                f"/admin/{path}", kind, body=None if body is None else json_text(body).encode()
            )

    @asynccontextmanager
    async def store(self, *, make: bool = False) -> AsyncIterator["Store"]:
        """Opens the store of the config's cluster, if it names one, or else of the data folder."""
        from seamreach.core.secrets import Secrets
        from seamreach.runtime.storage import make_store

        loaded, folder = self._locate(make=make)
        with closing(Secrets(loaded.document.folder, vault=loaded.access.vault)) as secrets:
            store = make_store(loaded.runtime.cluster, secrets, folder)
            await store.open()
            async with aclosing(store):
                yield store

    def local_gateway(self) -> "Gateway":
        """A gateway on the same store as those that serve, so that they hear of what it changes."""
        from seamreach.runtime.gateway import Gateway

        return Gateway(config_files(self.config), data=self._locate(make=False)[1], strict=False)

    def report(self, result: object, sentence: str) -> None:
        """Prints the result as JSON if that was asked for, and otherwise the sentence."""
        if self.json:
            print_json(result)
        else:
            say(sentence)

    def _locate(self, *, make: bool) -> tuple["Config", Path]:
        from seamreach.core.store.sqlite import FILE_NAME
        from seamreach.runtime.config import read_config

        folder = data_folder(self.config, self.data)
        loaded = read_config(self.config if self.data else config_files(self.config, required=False))
        if not (make or loaded.runtime.cluster or (folder / FILE_NAME).exists()):
            raise SeamreachError(f"{folder} holds no records. Name their folder with --data, or a gateway with --url.")
        return loaded, folder


def operator_command(function: Callable[..., Coroutine[object, object, None]]) -> Callable[..., None]:
    """Makes a Typer command of `async def function(target, ...)`. The target's fields follow its own options."""
    own, shared = list(signature(function).parameters.values())[1:], signature(AdminTarget).parameters

    @wraps(function)
    def command(context: typer.Context, **options: Any) -> None:
        # A group may take these options too, so they may stand before a subcommand or after it.
        given = {name: options.pop(name) for name in shared}
        context.obj = AdminTarget(**{name: value or getattr(context.obj, name, value) for name, value in given.items()})
        if not context.invoked_subcommand:
            run(function(context.obj, **options))

    parameters = [Parameter("context", Parameter.POSITIONAL_OR_KEYWORD, annotation=typer.Context), *own]
    command.__signature__ = Signature([*parameters, *shared.values()])  # type: ignore[attr-defined]
    return command


def checked(kind: type[T], **options: object) -> T:
    """The options as a query of the admin API, checked by the same rules."""
    import msgspec

    try:
        return msgspec.convert(options, kind)
    except msgspec.ValidationError as error:
        problem, _, name = str(error).partition(" - at `$.")
        raise SeamreachError(f"--{name.strip('`')}: {problem}. See --help.") from None


def query_string(query: "Struct") -> str:
    return urlencode({name: value for name in query.__struct_fields__ if (value := getattr(query, name)) is not None})
