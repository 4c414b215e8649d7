"""`seamreach import mcp`: turns an MCP client's list of servers into connectors, and proposes each tool's effect."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from seamreach.cli.importing.output import OutputOption, write_config
from seamreach.core.errors import SeamreachError, import_extra

if TYPE_CHECKING:
    from mcp_types import Tool

    from seamreach.connectors.mcp.client_config import Translation

AT_ONCE = 4
TIMEOUT_S = 90.0


def mcp(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="An mcp.json, as Claude, Cursor or VS Code has it.")],
    output: OutputOption = None,
    offline: Annotated[bool, typer.Option("--offline", help="Start and contact no server, so list no tools.")] = False,
) -> None:
    """Make connectors from an mcp.json. This runs its servers, to list their tools."""
    from seamreach.cli.terminal import run
    from seamreach.connectors.mcp.client_config import Translation

    folder = file.resolve().parent
    workspace = folder.parent if folder.name in (".vscode", ".cursor") else folder
    servers: dict[str, Translation] = {}
    skipped = []
    for name, entry in _read_servers(file).items():
        try:
            server = Translation(name, entry, workspace)
        except ValueError as error:
            skipped.append(f"{name}: {error}.")
            continue
        if servers.setdefault(server.name, server) is not server:
            skipped.append(f"{name}: another server is already the connector {server.name}. Rename one.")
    if not servers:
        raise SeamreachError(" ".join([f"{file} has no server that can be imported.", *skipped]))
    if not offline:
        run(_propose_all(list(servers.values()), workspace))
    notes = [f"{name}: {note}." for name, server in servers.items() for note in server.notes]
    notes.append("A proposed effect is only the server's own word. A read is retried, so check each one.")
    connectors = {name: server.section for name, server in servers.items()}
    write_config({"connectors": connectors}, output=output, skipped=skipped, notes=notes)


def _read_servers(file: Path) -> dict[str, Any]:
    try:
        data = import_extra("json5", extra="mcp").loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SeamreachError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SeamreachError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SeamreachError(f"{file} is not valid JSON: {str(error).replace('<string>:', 'line ')}.") from None
    if isinstance(data, dict) and isinstance(data.get("mcp"), dict):  # VS Code's settings.json
        data = data["mcp"]
    lists = [data.get(key) for key in ("mcpServers", "servers")] if isinstance(data, dict) else []
    if not any(isinstance(servers, dict) for servers in lists):
        raise SeamreachError(f'{file} must hold "mcpServers" or "servers": a map from each name to its server.')
    return {name: entry for servers in lists if isinstance(servers, dict) for name, entry in servers.items()}


async def _propose_all(servers: list["Translation"], workspace: Path) -> None:
    import asyncio

    from ruamel.yaml.comments import CommentedMap

    from seamreach.connectors.mcp.connector import action_name

    slots = asyncio.Semaphore(AT_ONCE)

    async def propose(server: "Translation") -> None:
        try:
            async with slots:
                tools = await _list_tools(server, workspace)
        except SeamreachError as error:
            reason = str(error).removeprefix("upstream_failed: ").rstrip(".")
            server.notes.append(f"its tools could not be listed, so each will be a write. {reason}")
            return
        actions = server.section["actions"] = {}
        for tool in tools:
            name, (effect, reason) = action_name(server.name, tool.name), _proposal(tool)
            action = actions[name] = CommentedMap(effect=effect)
            action.yaml_add_eol_comment(reason, "effect")
            if name != f"{server.name}.{tool.name}":
                action["tool"] = tool.name

    await asyncio.gather(*map(propose, servers))


def _proposal(tool: "Tool") -> tuple[str, str]:
    hints = tool.annotations
    if hints and hints.read_only_hint and not hints.destructive_hint:
        return "read", "review: the server says that it only reads"
    if hints and hints.idempotent_hint and hints.destructive_hint is False:
        return "idempotent", "review: the server says that repeating it is harmless"
    return "write", "the server does not say that it is safe to repeat"


async def _list_tools(server: "Translation", workspace: Path) -> list["Tool"]:
    import asyncio

    from seamreach.connectors.mcp.connector import McpConnector
    from seamreach.core.config import parse
    from seamreach.core.secrets import Secret, Secrets
    from seamreach.core.secrets.logs import logging_about, scrubbing_logs
    from seamreach.runtime.services import Services

    class FromTheFile(Secrets):
        def resolve(self, reference: str, path: tuple[str | int, ...] = ()) -> Secret:
            return super().resolve(server.values.get(reference.removeprefix("env://"), reference), path)

    secrets = FromTheFile(workspace)
    resources = Services(secrets, folder=workspace, data=workspace).resources_for(server.name)  # No store is opened.
    path = ("connectors", server.name)
    connector = McpConnector(server.name, parse(server.section, McpConnector.Settings), resources)
    with scrubbing_logs(secrets.redactor), logging_about(path):
        try:
            async with asyncio.timeout(TIMEOUT_S):
                return await connector.list_tools()
        except TimeoutError:
            raise SeamreachError(f"It did not answer within {TIMEOUT_S:g} s") from None
        finally:
            await connector.close()
