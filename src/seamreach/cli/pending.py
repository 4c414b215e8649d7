"""`seamreach pending`: lists what waits for a person, and takes their decisions."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from seamreach.cli.operating import KeyOption, UrlOption, is_remote, local_store, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.reach.remote import RemoteGateway
    from seamreach.reach.writes.inbox import Inbox, Item, Page, Ruling, Verdict

IdArgument = Annotated[str, typer.Argument(metavar="ID", help="As `seamreach pending` lists it.")]
NoteOption = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Kept in the record. The agent is shown the note of a rejection.")
]

pending = typer.Typer(help="List and decide approvals, and writes whose outcome is unknown.")


@dataclass(frozen=True)
class _Options:
    url: str | None
    key: str | None
    config: list[Path] | None
    data: Path | None
    json: bool

    def over(self, outer: "_Options | None") -> "_Options":
        """Options may stand before the subcommand or after it."""
        return _Options(*(value or getattr(outer, name, value) for name, value in vars(self).items()))


@pending.callback(invoke_without_command=True)
@pending.command("list")
def list_pending(
    context: typer.Context,
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """List what waits for a person, oldest first."""
    from seamreach.cli.terminal import out, print_commands, print_json, run

    options = context.obj = _Options(url, key, config, data, json).over(context.obj)
    if context.invoked_subcommand:
        return
    items = run(_every_item(options))
    if options.json:
        print_json(items)
    elif not items:
        out.print("Nothing is waiting.")
    else:
        for item in items:
            _print_item(item)
        hints = {
            "approval": ("To decide", "seamreach pending approve ID", "seamreach pending reject ID --note TEXT"),
            "unknown": ("Check in the system, and then", "seamreach pending settle ID --happened  # or --not-happened"),
        }
        print_commands(hint for kind, hint in hints.items() if any(item.kind == kind for item in items))


def _add_verdict(name: str, verdict: "Verdict", summary: str) -> None:
    @pending.command(name, help=summary)
    def command(
        context: typer.Context,
        identifier: IdArgument,
        note: NoteOption = None,
        url: UrlOption = None,
        key: KeyOption = None,
        config: ConfigOption = None,
        data: DataOption = None,
        json: JsonOption = False,
    ) -> None:
        _decide(identifier, verdict, note, _Options(url, key, config, data, json).over(context.obj))


_add_verdict("approve", "approved", "Let the agent make this exact call, once.")
_add_verdict("reject", "rejected", "Refuse this call.")


@pending.command()
def settle(
    context: typer.Context,
    identifier: IdArgument,
    happened: Annotated[
        bool | None, typer.Option("--happened/--not-happened", help="What you found in the system.")
    ] = None,
    note: NoteOption = None,
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Say whether a write with an unknown outcome took effect. Nothing is sent."""
    if happened is None:
        raise SeamreachError("check in the system whether the write took effect. Add --happened or --not-happened.")
    options = _Options(url, key, config, data, json).over(context.obj)
    _decide(identifier, "happened" if happened else "not_happened", note, options)


def _decide(identifier: str, verdict: "Verdict", note: str | None, options: _Options) -> None:
    from seamreach.cli.terminal import print_json, run, say
    from seamreach.governance.access.callers import Operator
    from seamreach.reach.writes.inbox import MAX_NOTE, Ruling
    from seamreach.runtime.operations.changes import Author

    async def decide() -> "Item":
        async with _inbox(options) as inbox:
            if isinstance(inbox, _RemoteInbox):
                return await inbox.decide(identifier, Ruling(verdict, note))
            author = Author.local()
            return await inbox.decide(identifier, Ruling(verdict, note), Operator(author.name, "admin"), via=author.via)

    if note and len(note) > MAX_NOTE:
        raise SeamreachError(f"a note may hold {MAX_NOTE:,} characters. Shorten it.")
    item = run(decide())
    if options.json:
        print_json({"id": item.id, "request_id": item.request_id, "verdict": verdict})
    else:
        say(f"{item.id}: {item.action} by {item.agent}: {verdict.replace('_', ' ')}.")


async def _every_item(options: _Options) -> list["Item"]:
    async with _inbox(options) as inbox:
        page = await inbox.page(None)
        items = page.items
        while page.next:
            page = await inbox.page(page.next)
            items += page.items
        return items


def _print_item(item: "Item") -> None:
    from seamreach.cli.terminal import harmless, out, say
    from seamreach.core import exact_json

    wants = "needs approval" if item.kind == "approval" else "outcome unknown"
    say(f"{item.id}  {item.action}  {wants}", "bold")
    facts = {
        "caller": f"{item.agent} of tenant {item.tenant}",
        "request": f"{item.request_id}, at {item.since:%Y-%m-%d %H:%M:%S} UTC",
        "stamp": item.user_stamp,
        "params": exact_json.encode(item.params).decode(),  # whole: a person must see all that they approve
        "error": item.message,
    }
    for label, text in facts.items():
        if text:
            out.print(harmless(f"  {label:<9}", "dim") + harmless(text.replace("\n", " ")), soft_wrap=True)


class _RemoteInbox:
    def __init__(self, gateway: "RemoteGateway") -> None:
        self._gateway = gateway

    async def page(self, after: str | None) -> "Page":
        from seamreach.reach.writes.inbox import Page

        return await self._gateway.request(f"/admin/pending?after={quote(after or '', safe='')}", Page)

    async def decide(self, identifier: str, ruling: "Ruling") -> "Item":
        import msgspec

        from seamreach.reach.writes.inbox import Item

        path = f"/admin/pending/{quote(identifier, safe='')}"
        return await self._gateway.request(path, Item, body=msgspec.json.encode(ruling))


@asynccontextmanager
async def _inbox(options: _Options) -> AsyncIterator["Inbox | _RemoteInbox"]:
    from seamreach.reach.writes.inbox import Inbox

    if is_remote(options.url, options.key):
        async with remote_gateway(options.url, options.key) as gateway:
            yield _RemoteInbox(gateway)
    else:
        async with local_store(options.config, options.data) as store:
            yield Inbox(store)
