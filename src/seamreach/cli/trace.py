"""`seamreach trace`: shows everything that happened to one call, or to the calls of one trace."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from seamreach.cli.operating import KeyOption, UrlOption, is_remote, local_store, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption
from seamreach.core.errors import SeamreachError

if TYPE_CHECKING:
    from seamreach.governance.audit import Record

MAX_SHOWN_PARAMS = 200


def trace(
    identifier: Annotated[str, typer.Argument(metavar="ID", help="A request id, or a trace id.")],
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Show each decision and attempt of a call, or of a trace."""
    from seamreach.cli.terminal import print_json, run

    records = run(_from_gateway(identifier, url, key) if is_remote(url, key) else _from_store(identifier, config, data))
    if not records:
        raise SeamreachError(
            f'no call in {url or "the store"} has the request id or trace id "{identifier}". Check the id.'
        )
    if json:
        print_json(records)
    else:
        print_trace(records)


def print_trace(records: Sequence["Record"]) -> None:
    from rich.text import Text

    from seamreach.cli.terminal import harmless, out

    def line(*parts: tuple[str, str]) -> None:
        # A caller's own text must not be able to start a line of the trace.
        out.print(Text.assemble(*(harmless(text.replace("\n", " "), style) for text, style in parts)), soft_wrap=True)

    for position, record in enumerate(records):
        if position:
            out.print()
        line(
            (record.action or "(no action)", "bold"),
            (f"  {record.outcome}", colour_of(record)),
            (f"  {record.duration_ms:.1f} ms  {record.started_at:%Y-%m-%d %H:%M:%S} UTC", "dim"),
        )
        for label, text in _facts(record):
            line((f"  {label:<9}", "dim"), (text, ""))


def colour_of(record: "Record") -> str:
    from seamreach.governance.audit.records import blame

    return "cyan" if record.operator else {"ok": "green", "failed": "red"}.get(blame(record.outcome), "yellow")


def _facts(record: "Record") -> Iterator[tuple[str, str]]:
    from seamreach.cli.answers import describe_usage
    from seamreach.core import exact_json
    from seamreach.governance.audit import ModelUse
    from seamreach.llm.chunks import Usage

    yield "request", record.request_id + (f", in trace {record.trace_id}" if record.trace_id else "")
    if record.agent:
        yield "caller", f"{record.agent} of tenant {record.tenant}"
    elif not record.operator:
        yield "caller", "not authenticated"
    if record.operator:
        yield "operator", record.operator
    if record.user_stamp:
        yield "stamp", record.user_stamp
    if record.params:
        params = exact_json.encode(record.params).decode()
        yield "params", params if len(params) <= MAX_SHOWN_PARAMS else f"{params[:MAX_SHOWN_PARAMS]}…"
    if record.decisions:
        yield (
            "checks",
            " → ".join(
                f"{step.stage} {step.verdict}" + (f" ({step.detail})" if step.detail else "")
                for step in record.decisions
            ),
        )
    for attempt in record.attempts:
        status = f", HTTP {attempt.upstream_status}" if attempt.upstream_status else ""
        timing = f"at {attempt.at_ms:.1f} ms, took {attempt.duration_ms:.1f} ms"
        yield "attempt", f"{attempt.target}: {attempt.outcome}{status}, {timing}"
    if isinstance(use := record.model, ModelUse) and use.answered_by:
        usage = Usage(*(getattr(use, name) for name in Usage.__struct_fields__))
        first = "" if use.first_output_ms is None else f" · first output at {use.first_output_ms:.1f} ms"
        if first or usage.input_tokens or usage.output_tokens:
            yield "usage", f"{describe_usage(use.answered_by, usage)}{' (estimated)' if use.estimated else ''}{first}"
        yield from (("notice", notice) for notice in use.notices)
    if record.message:
        yield "note" if record.operator else "error", record.message


async def _from_gateway(identifier: str, url: str, key: str | None) -> list["Record"]:
    from seamreach.governance.audit.log import together

    async with remote_gateway(url, key) as gateway:
        return together(await gateway.records("calls", identifier), await gateway.records("traces", identifier))


async def _from_store(identifier: str, config: list[Path] | None, data: Path | None) -> list["Record"]:
    from seamreach.governance.audit import AuditLog

    async with local_store(config, data) as store:
        return await AuditLog(store).by_request_or_trace(identifier)
