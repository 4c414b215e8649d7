"""Makes a server's tools into actions, and calls each one at most once."""

import asyncio
import logging
import re
from collections.abc import Awaitable, Callable
from typing import Any, Self, TypeVar

from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS, CallToolResult, Tool
from msgspec.structs import replace

from seamreach.connector_api import BaseConnector, Context, Declarations, Identity, ReachError, Resources
from seamreach.connectors.details import as_detail
from seamreach.connectors.logins import own_identity
from seamreach.connectors.mcp.http import EXCHANGE, Exchange
from seamreach.connectors.mcp.numbers import exact_meta
from seamreach.connectors.mcp.pool import Pool, Pools
from seamreach.connectors.mcp.results import as_error, as_result, is_stale, never_ran
from seamreach.connectors.mcp.server import Server
from seamreach.connectors.mcp.session import NotOpened, Session
from seamreach.connectors.mcp.settings import McpSettings, ToolSettings
from seamreach.core.config import Patterns
from seamreach.core.errors import suggest
from seamreach.core.secrets import SecretError
from seamreach.core.traces import traceparent_of

T = TypeVar("T")

log = logging.getLogger("seamreach.mcp")


class McpConnector(BaseConnector):
    Settings = McpSettings
    settings: McpSettings

    def __init__(self, name: str, settings: McpSettings, resources: Resources) -> None:
        super().__init__(name, settings, resources)
        self._server = Server(settings, resources, self.path)
        self._redact = resources.secrets.redactor.redact
        self.pools = Pools()
        self._held: Pool | None = None
        self._own_identity = own_identity(self, settings.discover_as)
        self._named = {
            action: declared.tool or action.removeprefix(f"{name}.") for action, declared in settings.actions.items()
        }
        self._warned: set[str] = set()
        self._tools = dict(self._named)
        """Each action's tool. None is forgotten: a call may have begun before its tool was withdrawn."""

    def declare_actions(self) -> Declarations:
        return {action: declared for action, declared in self.settings.actions.items() if declared.params}

    async def discover(self) -> Declarations:
        offered = {tool.name: tool for tool in await self.list_tools()}
        wanted, named = Patterns(self.settings.tools), set(self._named.values())
        others: dict[str, str] = {}
        for name in sorted(tool for tool in offered.keys() - named if tool in wanted):
            action = action_name(self.name, name)
            if others.setdefault(action, self._tools.get(action, name)) != name:
                self._warn(f'its tool "{name}" is left out, as {action} is another. Name it under `actions`.')
        self._tools = others | self._tools
        declarations = {}
        for action in self._named | others:
            declared = self.settings.actions.get(action) or ToolSettings()
            if tool := offered.get(self._tools[action]):
                description = declared.description or tool.description or tool.title or ""
                params = declared.params or tool.input_schema
                declarations[action] = replace(declared, description=description, params=params)
            else:
                self._warn(f'it has no tool "{self._tools[action]}". {suggest(self._tools[action], offered)}')
        return declarations

    async def list_tools(self) -> list[Tool]:
        pool = self._pool
        if pool.tools is None or not pool.rests(self._own_identity):
            pool.tools = await self._send(Session.list_tools, self._own_identity)
        return pool.tools

    async def probe(self, instance: str) -> None:
        if not self._pool.rests(self._own_identity):
            await self._send(Session.ping, self._own_identity)

    async def invoke(self, action: str, params: dict[str, Any], context: Context) -> Any:
        context.may_have_run = False

        # `Client.call_tool` would send some calls again by itself.
        async def call(session: Session) -> Any:
            tool, meta = self._tools[action], _meta(context) | exact_meta(params)
            result = await session.client.session.call_tool(tool, params, meta=meta, allow_input_required=True)
            return EXCHANGE.get().exact(result)

        is_read = action in self.settings.actions and self.settings.actions[action].effect == "read"
        result = await self._send(call, context.identity, context, is_read=is_read)
        if not isinstance(result, CallToolResult):
            raise ReachError("upstream_failed", f"{self.name} stopped to ask for input, which the gateway cannot give.")
        return as_result(self.name, result, self._redact)

    def take_over(self, previous: Self) -> None:
        self.pools = previous.pools

    async def close(self) -> None:
        if pool := self._held:
            self._held = None
            await self.pools.release(pool)

    def _warn(self, problem: str) -> None:
        if problem not in self._warned:
            self._warned.add(problem)
            log.warning("%s: %s", self.name, problem)

    @property
    def _pool(self) -> Pool:
        if self._held is None:
            self._held = self.pools.hold(self._server, self.settings)
        return self._held

    async def _send(
        self,
        request: Callable[[Session], Awaitable[T]],
        identity: Identity | None,
        context: Context | None = None,
        *,
        is_read: bool = False,
        may_resend: bool = True,
    ) -> T:
        """Sends again, once, only what the server turned away for its session or its credential."""
        exchange = Exchange(headers=context.headers() if context else {}, is_read=is_read)
        try:
            async with self._pool.session(identity, keeps_alive=context is not None) as session:
                if context:
                    exchange.connect_timeout_s = context.connect_timeout_s
                    context.may_have_run = True
                try:
                    return await _abandonable(request, session, exchange)
                except asyncio.CancelledError:
                    if context is None and session.users == 1:  # it has nothing else to do, and still does not answer
                        session.retire()
                    raise
                except ValueError as error:
                    message = f"{self.name} sent an answer that is not valid: {as_detail(str(error), self._redact)}"
                    raise ReachError("upstream_failed", message) from error
                except MCPError as error:
                    stale = is_stale(error, exchange, modern=session.modern)
                    if context and (stale or never_ran(exchange)):
                        context.may_have_run = False
                    died = self.settings.command and isinstance(error, ConnectionClosedError)
                    if stale or died or (exchange.status == 400 and error.code != INVALID_PARAMS):
                        session.retire()
                    if not ((stale or exchange.renewed) and may_resend):
                        raise as_error(self.name, error, exchange, self._redact) from error
        except (NotOpened, SecretError) as error:
            message = f"{self.name} cannot be reached, so nothing was sent: {as_detail(str(error), self._redact)}"
            raise ReachError("upstream_failed", message, retryable=isinstance(error, NotOpened)) from error
        finally:
            if context:
                context.upstream_status = exchange.status
        return await self._send(request, identity, context, is_read=is_read, may_resend=False)


def action_name(connector: str, tool: str) -> str:
    return re.sub(r"[^\w.:-]", "_", f"{connector}.{tool}")


def _meta(context: Context) -> Any:
    """Whose call it is. A child process gets no headers, and MCP carries the trace here even over HTTP."""
    known = {
        "seamreach/caller": context.caller.label,
        "seamreach/user_stamp": context.user_stamp,
        "seamreach/idempotency_key": context.idempotency_key,
        "traceparent": context.trace_id and traceparent_of(context.trace_id, context.request_id),
    }
    return {name: value for name, value in known.items() if value}


async def _abandonable(request: Callable[[Session], Awaitable[T]], session: Session, exchange: Exchange) -> T:
    """When it is cancelled the SDK tells the server, which may take seconds that the caller does not have."""

    async def run() -> T:
        EXCHANGE.set(exchange)
        return await request(session)

    task = asyncio.create_task(run())
    try:
        return await asyncio.shield(task)
    finally:
        task.cancel()
