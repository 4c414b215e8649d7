"""`seamreach actions`: what can be called, and by whom."""

from typing import Annotated, Any
from urllib.parse import urlencode

import typer

from seamreach.cli.operating import KeyOption, UrlOption, is_remote, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption, config_files


def actions(
    agent: Annotated[str | None, typer.Option(metavar="NAME", help="Only those that this agent may call.")] = None,
    url: UrlOption = None,
    key: KeyOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
    json: JsonOption = False,
) -> None:
    """List the actions. With --url, an agent's key lists its own."""
    from seamreach.cli.terminal import out, print_json, print_table, run
    from seamreach.reach.envelope import ActionInfo
    from seamreach.reach.errors import ReachError
    from seamreach.runtime.operations.actions import ActionState, action_states

    async def fetch() -> list[ActionState] | list[ActionInfo]:
        if not is_remote(url, key):
            from seamreach.runtime.gateway import Gateway

            async with Gateway(config_files(config), data=data, strict=False) as local:
                return action_states(local.snapshot, agent)
        async with remote_gateway(url, key, agents_too=True) as gateway:
            try:
                return await gateway.request(f"/admin/actions?{urlencode({'agent': agent or ''})}", list[ActionState])
            except ReachError as error:
                if error.code != "denied" or agent:
                    raise
            return await gateway.actions()

    listed = run(fetch())
    if json:
        print_json(listed)
    elif not listed:
        out.print("There are no actions to show.")
    else:
        rows = (
            [
                each.name,
                each.effect,
                _parameters(each.params),
                ", ".join(getattr(each, "agents", ["this one"])),
                each.description,
            ]
            for each in listed
        )
        print_table(["action", "effect", "parameters", "agents", "description"], rows)


def _parameters(schema: dict[str, Any]) -> str:
    return ", ".join(
        name if name in schema.get("required", ()) else f"[{name}]" for name in schema.get("properties", ())
    )
