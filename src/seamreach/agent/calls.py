"""Settles the open calls of a turn, side by side. Each is logged before it starts, and again as soon as it ends."""

import asyncio
from collections.abc import AsyncGenerator
from dataclasses import dataclass, field, replace
from typing import Any

from seamreach.agent.aborting import Aborted, AbortSignal
from seamreach.agent.entries import CallEnded, CallHeld, CallStarted
from seamreach.agent.events import ApprovalRequired, ToolOutcome
from seamreach.agent.journal import Journal
from seamreach.agent.tools import CallContext, NeedsApproval, Toolbox, interrupted, not_run
from seamreach.llm.messages import ToolCall


@dataclass(kw_only=True)
class Calls:
    journal: Journal
    toolbox: Toolbox
    signal: AbortSignal
    deps: Any
    slots: asyncio.Semaphore
    approval_wait: float
    _news: asyncio.Queue[ApprovalRequired | None] = field(default_factory=asyncio.Queue)

    async def settle(self, *, unless: str | None) -> AsyncGenerator[ToolOutcome | ApprovalRequired, None]:
        """Gives results in call order. `unless` is a reason to start no call. One that awaits approval stays open."""
        open_calls = self.journal.conversation.open_calls
        tasks = [asyncio.create_task(self._settle(position, call, unless)) for position, call in open_calls.items()]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: self._news.put_nowait(None))
                while not (task.done() and self._news.empty()):
                    if approval := await self._news.get():
                        yield approval
                if outcome := task.result():
                    yield outcome
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _settle(self, position: int, call: ToolCall, unless: str | None) -> ToolOutcome | None:
        async with self.slots:
            outcome = await self._outcome(position, call, unless)
            await self.journal.record(CallEnded(position, outcome) if outcome else CallHeld(position))
        return outcome

    async def _outcome(self, position: int, call: ToolCall, unless: str | None) -> ToolOutcome | None:
        conversation, audited = self.journal.conversation, self.toolbox.is_audited(call)
        context = CallContext(
            deps=self.deps,
            request_id=conversation.request_id(position),
            trace_id=conversation.run.trace_id,
            user_stamp=conversation.run.user_stamp,
            resumed=position in conversation.started,
        )
        if context.resumed and not audited:
            return interrupted(call, request_id=None)
        if not context.resumed:
            if not (unless or self.signal.is_set):
                await self.journal.record(CallStarted(position))
            if unless or self.signal.is_set:
                return not_run(call, unless or "the run was aborted")
        try:
            return await self.signal.guard(self._run(call, context, may_wait=unless is None))
        except Aborted:
            return interrupted(call, request_id=context.request_id if audited else None)
        except NeedsApproval:
            return not_run(call, unless) if unless else None

    async def _run(self, call: ToolCall, context: CallContext, *, may_wait: bool) -> ToolOutcome:
        try:
            return await self.toolbox.run(call, context)
        except NeedsApproval as need:
            if not may_wait:
                raise
            event = ApprovalRequired(
                call_id=call.id,
                name=call.name,
                arguments=call.arguments,
                request_id=context.request_id,
                approval_id=need.approval_id,
                retry_after_ms=need.retry_after_ms,
            )
            self._news.put_nowait(event)
            if not self.approval_wait:
                raise
        return await self.toolbox.run(call, replace(context, wait=self.approval_wait, resumed=False))
