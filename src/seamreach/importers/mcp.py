"""Turns an MCP client's `mcp.json` into connectors that hold no secret, and proposes each tool's effect."""

import asyncio
from pathlib import Path
from typing import TYPE_CHECKING

from ruamel.yaml.comments import CommentedMap

from seamreach.connectors.mcp.client_config import Translation
from seamreach.core.config import parse
from seamreach.core.errors import SeamreachError, import_extra
from seamreach.core.secrets import Secret, Secrets
from seamreach.core.secrets.logs import logging_about, scrubbing_logs
from seamreach.importers import ImportedConfig, Json, as_map

if TYPE_CHECKING:
    from mcp_types import Tool

AT_ONCE = 4
TIMEOUT_S = 90.0


async def import_mcp(file: Path, *, offline: bool) -> ImportedConfig:
    """Makes a connector of each server. Unless `offline`, the servers are started and asked for their tools."""
    workspace, imported = _workspace_of(file), ImportedConfig()
    servers: dict[str, Translation] = {}
    for name, entry in _read_servers(file).items():
        try:
            server = Translation(name, entry, workspace)
        except ValueError as error:
            imported.skipped.append(f"{name}: {error}.")
            continue
        if servers.setdefault(server.name, server) is not server:
            imported.skipped.append(f"{name}: another server is already the connector {server.name}. Rename one.")
    if not servers:
        raise SeamreachError(" ".join([f"{file} has no server that can be imported.", *imported.skipped]))
    if not offline:
        slots = asyncio.Semaphore(AT_ONCE)
        await asyncio.gather(*(_propose_actions(server, workspace, slots) for server in servers.values()))
    imported.notes = [f"{name}: {note}." for name, server in servers.items() for note in server.notes]
    imported.notes.append("A proposed effect is only the server's own word. A read is retried, so check each one.")
    imported.config["connectors"] = {name: server.section for name, server in servers.items()}
    return imported


def _workspace_of(file: Path) -> Path:
    folder = file.resolve().parent
    return folder.parent if folder.name in (".vscode", ".cursor") else folder


def _read_servers(file: Path) -> Json:
    try:
        data = as_map(import_extra("json5", extra="mcp").loads(file.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise SeamreachError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise SeamreachError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise SeamreachError(f"{file} is not valid JSON: {str(error).replace('<string>:', 'line ')}.") from None
    if isinstance(data.get("mcp"), dict):  # VS Code's settings.json
        data = data["mcp"]
    if not any(isinstance(data.get(key), dict) for key in ("mcpServers", "servers")):
        raise SeamreachError(f'{file} must hold "mcpServers" or "servers": a map from each name to its server.')
    return as_map(data.get("mcpServers")) | as_map(data.get("servers"))


async def _propose_actions(server: Translation, workspace: Path, slots: asyncio.Semaphore) -> None:
    from seamreach.connectors.mcp.connector import action_name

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


def _proposal(tool: "Tool") -> tuple[str, str]:
    hints = tool.annotations
    if hints and hints.read_only_hint and not hints.destructive_hint:
        return "read", "review: the server says that it only reads"
    if hints and hints.idempotent_hint and hints.destructive_hint is False:
        return "idempotent", "review: the server says that repeating it is harmless"
    return "write", "the server does not say that it is safe to repeat"


async def _list_tools(server: Translation, workspace: Path) -> list["Tool"]:
    from seamreach.connectors.mcp.connector import McpConnector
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
