"""A Reach action as a tool. The gateway checks the parameters, so that a refusal is audited like any other call."""

from typing import Any

import msgspec

from seamreach.agent.tools import CallContext, CallFailed
from seamreach.llm.request import Tool
from seamreach.reach.errors import ReachError
from seamreach.reach.names import tool_name
from seamreach.runtime.reach import Reach


class ActionTool:
    audited = True

    def __init__(self, reach: Reach, action: str, spec: Tool) -> None:
        self._reach = reach
        self._action = action
        self.spec = spec
        self.origin = f"the action {action}"

    async def call(self, arguments: dict[str, Any], context: CallContext) -> Any:
        try:
            return await self._reach.invoke(
                self._action,
                arguments,
                request_id=context.request_id,
                trace_id=context.trace_id,
                user_stamp=context.user_stamp,
            )
        except ReachError as error:
            raise CallFailed(error.code, _for_the_model(error), request_id=context.request_id) from error


async def action_tools(reach: Reach) -> list[ActionTool]:
    """The actions that this agent is granted right now."""
    return [
        ActionTool(reach, each.name, Tool(tool_name(each.name), each.description, each.params))
        for each in await reach.actions()
    ]


def _for_the_model(error: ReachError) -> str:
    lines = [str(error)]
    if error.details:
        lines.append(f"Details: {msgspec.json.encode(error.details).decode()}")
    if error.retryable:
        wait = f" after {error.retry_after_ms} ms" if error.retry_after_ms else ""
        lines.append(f"It is safe to make this call again{wait}.")
    if error.alternatives:
        lines.append(f"Tools that may serve instead: {', '.join(map(tool_name, error.alternatives))}.")
    return "\n".join(lines)
