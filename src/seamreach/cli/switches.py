"""`seamreach suspend`, `resume`, `drain` and `restore`: an admin's switches, which last until they are undone."""

from pathlib import Path
from typing import Annotated, Any
from urllib.parse import quote

import typer

from seamreach.cli.operating import KeyOption, UrlOption, is_remote, local_gateway, remote_gateway
from seamreach.cli.options import ConfigOption, DataOption, JsonOption

Agent = Annotated[str, typer.Argument(metavar="AGENT", help="Its name, as `seamreach logs` shows it.")]
Connector = Annotated[str, typer.Argument(metavar="CONNECTOR", help="Its name in the config.")]
InstanceOption = Annotated[
    str | None, typer.Option("--instance", metavar="NAME", help="Only this one, such as one of several base URLs.")
]


def _agent_command(verb: str, summary: str, done: str) -> Any:
    def command(
        agent: Agent,
        url: UrlOption = None,
        key: KeyOption = None,
        config: ConfigOption = None,
        data: DataOption = None,
        json: JsonOption = False,
    ) -> None:
        from seamreach.cli.terminal import print_json, run, say

        answer = run(
            _ask(url, key, f"agents/{quote(agent, safe='')}/{verb}", {})
            if is_remote(url, key)
            else _switch_agent(config, data, agent, suspend=verb == "suspend")
        )
        if json:
            print_json(answer)
        else:
            say(f"{agent} {done}.")

    command.__doc__ = summary
    return command


def _connector_command(verb: str, summary: str) -> Any:
    def command(
        connector: Connector,
        instance: InstanceOption = None,
        url: UrlOption = None,
        key: KeyOption = None,
        config: ConfigOption = None,
        data: DataOption = None,
        json: JsonOption = False,
    ) -> None:
        from seamreach.cli.terminal import print_json, run, say

        answer = run(
            _ask(url, key, f"connectors/{quote(connector, safe='')}/{verb}", {"instance": instance})
            if is_remote(url, key)
            else _switch_connector(config, data, connector, instance, drain=verb == "drain")
        )
        if json:
            print_json(answer)
        else:
            [(done, instances)] = answer.items()
            say(f"{connector}: {done} {', '.join(instances)}")

    command.__doc__ = summary
    return command


suspend = _agent_command("suspend", "Refuse an agent's new calls.", "is suspended, until `seamreach resume`")
resume = _agent_command("resume", "Let a suspended agent call again.", "may call again")
drain = _connector_command("drain", "Send no new call to a connector's instances.")
restore = _connector_command("restore", "Undo a drain.")


async def _ask(url: str, key: str | None, path: str, body: dict[str, Any]) -> dict[str, Any]:
    import msgspec

    async with remote_gateway(url, key) as gateway:
        return await gateway.request(f"/admin/{path}", dict[str, Any], body=msgspec.json.encode(body))


async def _switch_agent(config: list[Path] | None, data: Path | None, agent: str, *, suspend: bool) -> dict[str, Any]:
    from seamreach.runtime.operations.changes import Author
    from seamreach.runtime.operations.switches import switch_agent

    async with local_gateway(config, data) as gateway:
        return await switch_agent(gateway, agent, suspend=suspend, by=Author.local())


async def _switch_connector(
    config: list[Path] | None, data: Path | None, connector: str, instance: str | None, *, drain: bool
) -> dict[str, Any]:
    from seamreach.runtime.operations.changes import Author
    from seamreach.runtime.operations.switches import switch_connector

    async with local_gateway(config, data) as gateway:
        return await switch_connector(gateway, connector, instance, drain=drain, by=Author.local())
