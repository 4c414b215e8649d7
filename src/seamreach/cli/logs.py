"""`seamreach logs`: the latest calls, a line each."""

from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seamreach.cli.operating import KeyOption, UrlOption, checked, is_remote, local_store, query_string, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption
from seamreach.cli.trace import colour_of
from seamreach.core.errors import SeamreachError, suggest

if TYPE_CHECKING:
    from seamreach.governance.audit import Record
    from seamreach.governance.audit.search import RecordPage, RecordQuery

POLL_S = 0.5
OVERLAP_S = 3.0
"""A record is stored a moment after its call ends, so each look goes back this far."""

Search = Callable[["RecordQuery"], Awaitable["RecordPage"]]


def logs(
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Keep showing calls as they end.")] = False,
    lines: Annotated[int, typer.Option("--lines", "-n", min=1, metavar="N", help="How many to start with.")] = 20,
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only this agent's.")] = None,
    action: Annotated[str | None, typer.Option(metavar="NAME", help="Only this action's, or this model's.")] = None,
    outcome: Annotated[
        str | None, typer.Option(metavar="CODE", help="One code; or failed, mistake, held, or all three as problems.")
    ] = None,
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Show the latest calls. With --json, each is a line of JSON."""
    from seamreach.cli.terminal import run
    from seamreach.governance.audit.search import RecordQuery

    query = checked(RecordQuery, agent=agent, action=action, outcome=outcome)
    run(_connect(partial(_show, query=query, lines=lines, follow=follow, as_json=json), url, key, config, data))


async def _connect(
    show: Callable[[Search], Awaitable[None]],
    url: str | None,
    key: str | None,
    config: list[Path] | None,
    data: Path | None,
) -> None:
    from seamreach.governance.audit.search import RecordPage, search

    if is_remote(url, key):
        async with remote_gateway(url, key) as gateway:
            await show(lambda query: gateway.request(f"/admin/calls?{query_string(query)}", RecordPage))
    else:
        async with local_store(config, data) as store:
            await show(partial(search, store))


async def _show(search: Search, *, query: "RecordQuery", lines: int, follow: bool, as_json: bool) -> None:
    from seamreach.cli.terminal import err

    records, now = await _latest(search, query, most=lines)
    if not records:
        _refuse_misspelt(query.outcome)
    for record in reversed(records):
        _print(record, as_json=as_json)
    if follow:
        # What `--lines` left out stays out, though the first looks go back over it.
        oldest = _ended(records[-1]) if len(records) == lines else 0
        async for record in _arrivals(search, query, known=records, now=now):
            if _ended(record) > oldest:
                _print(record, as_json=as_json)
    elif not records:
        err.print("No call matches.")


def _refuse_misspelt(outcome: str | None) -> None:
    """Finding nothing would read as "nothing went wrong"."""
    from seamreach.runtime.operations.outcomes import CODES, GROUPS, VERDICTS

    if outcome and outcome not in (known := (*GROUPS, *CODES, *VERDICTS)):
        raise SeamreachError(f'--outcome: no call ends in "{outcome}". {suggest(outcome, known)}')


async def _arrivals(
    search: Search, query: "RecordQuery", *, known: list["Record"], now: float
) -> AsyncIterator["Record"]:
    """Without end, each record that the look before did not find."""
    import asyncio

    while True:
        await asyncio.sleep(POLL_S)
        seen = set(map(_identity, known))
        known, now = await _latest(search, query, after=now - OVERLAP_S)
        for record in reversed(known):
            if _identity(record) not in seen:
                yield record


async def _latest(
    search: Search, query: "RecordQuery", *, most: int = 100_000, after: float | None = None
) -> tuple[list["Record"], float]:
    from msgspec.structs import replace

    found = await search(query := replace(query, after=after, limit=min(most, 1000)))
    records, now = found.records, found.now
    while found.next and len(records) < most:
        found = await search(replace(query, before=found.next))
        records += found.records
    return records[:most], now


def _identity(record: "Record") -> tuple[Any, ...]:
    return record.request_id, record.started_at, record.outcome


def _ended(record: "Record") -> float:
    return record.started_at.timestamp() + record.duration_ms / 1000


def _print(record: "Record", *, as_json: bool) -> None:
    from rich.text import Text

    from seamreach.cli.terminal import one_line, out, print_json

    if as_json:
        print_json(record, indent=False)
        return
    # An operator's change says what it changed, and a ruling already names the action.
    subject = next(iter(record.params.values()), "") if record.operator and record.params and not record.agent else ""
    parts = (
        (f"{record.started_at.astimezone():%m-%d %H:%M:%S}", "dim"),
        (f"{record.operator or record.agent or '-':<16}", ""),
        (f"{record.action or '-'} {subject}".rstrip().ljust(28), "bold"),
        (f"{record.outcome:<17}", colour_of(record)),
        (f"{record.duration_ms:>9.1f} ms", ""),
        (record.request_id, "dim"),
    )
    out.print(Text("  ").join(one_line(*part) for part in parts), soft_wrap=True)
