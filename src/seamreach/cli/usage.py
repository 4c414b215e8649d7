"""`seamreach usage`: who has used how much."""

from typing import TYPE_CHECKING, Annotated

import typer

from seamreach.cli.operating import KeyOption, UrlOption, checked, is_remote, local_store, query_string, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption

if TYPE_CHECKING:
    from seamreach.governance.audit.activity import Totals


def usage(
    by: Annotated[str, typer.Option(metavar="WHAT", help="agent, user, model or action.")] = "agent",
    days: Annotated[int, typer.Option(metavar="N", help="Whole days in UTC, today among them.")] = 30,
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """Show calls, tokens and cost by agent, user, model or action."""
    from seamreach.cli.terminal import out, print_json, print_table, run
    from seamreach.governance.audit.activity import Totals
    from seamreach.runtime.operations import activity

    query = checked(activity.UsageQuery, by=by, days=days)

    async def fetch() -> list[Totals]:
        if is_remote(url, key):
            async with remote_gateway(url, key) as gateway:
                return await gateway.request(f"/admin/usage?{query_string(query)}", list[Totals])
        async with local_store(config, data) as store:
            return await activity.usage(store, query)

    rows = run(fetch())
    if json:
        print_json(rows)
    elif not rows:
        out.print(f"No calls in the last {days} days.")
    else:
        names = [{"name": by, "end_user": "user"}.get(name, name) for name in rows[0].of]
        numbers = ["calls", "mistakes", "failed", "tokens in", "tokens out", "cost"]
        print_table([*names, *numbers], map(_cells, rows), right=numbers)
        if unpriced := sum(row.unpriced for row in rows):
            out.print(f"+ leaves out model calls whose price is not known ({unpriced:,}).", style="dim")


def _cells(row: "Totals") -> list[str]:
    counts = (row.calls, row.mistake, row.failed, row.input_tokens, row.output_tokens)
    cost = f"${row.cost_usd:,.4f}{'+' if row.unpriced else ''}"
    return [*(name or "(none)" for name in row.of.values()), *(f"{count:,}" for count in counts), cost]
