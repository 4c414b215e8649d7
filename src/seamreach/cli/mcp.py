"""`seamreach mcp`: an agent's actions for a client that starts its MCP servers itself."""

import os
from pathlib import Path

from seamreach.cli.options import AgentKeyOption, AgentOption, AgentUrlOption, ConfigOption, DataOption, local_agent
from seamreach.core.errors import SeamreachError


def mcp(
    url: AgentUrlOption = None,
    key: AgentKeyOption = None,
    agent: AgentOption = None,
    config: ConfigOption = None,
    data: DataOption = None,
) -> None:
    """Serve an agent's actions as MCP tools on stdin and stdout."""
    from seamreach.cli.terminal import run

    if local := local_agent(url=url, key=key, agent=agent, config=config):
        run(_serve_locally(*local, data))
    else:
        run(_bridge(url or "", (key or os.environ.get("SEAMREACH_KEY", "")).strip()))


async def _serve_locally(files: list[Path], agent: str, data: Path | None) -> None:
    from seamreach.runtime.gateway import Gateway
    from seamreach.server.mcp.stdio import Bridge, to_gateway

    async with Gateway(files, data=data, strict=False) as gateway:
        await Bridge(to_gateway(gateway, agent)).serve()


async def _bridge(url: str, key: str) -> None:
    from seamreach.core.net import HttpClient, base_url, is_header_value
    from seamreach.reach.resources import WRITE_KEEPALIVE_S
    from seamreach.server.mcp.stdio import Bridge, to_url

    if not key or not is_header_value(key):
        raise SeamreachError("a gateway needs a key, on one line. Give it as --key, or set SEAMREACH_KEY.")
    base = base_url(url, ("--url",))
    endpoint = base if base.name == "mcp" else base / "mcp"
    await Bridge(to_url(HttpClient(keepalive_s=WRITE_KEEPALIVE_S), endpoint, key)).serve()
