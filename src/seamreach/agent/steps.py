"""The steps of one run: model turns and tool calls.

Each step is decided from the conversation's state, so a resumed run takes the same path as a new one.
"""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from seamreach.agent.compaction import Compactor
from seamreach.agent.entries import CallEnded, CallHeld, CallStarted, RunEnded, RunResumed, RunStarted, Turn
from seamreach.agent.events import ApprovalRequired, Done, Events, ToolOutcome
from seamreach.agent.journal import Journal
from seamreach.agent.run import Aborted, AbortSignal, why_unfinished
from seamreach.agent.tools import NeedsApproval, Toolbox, ToolContext, interrupted, not_run
from seamreach.core.errors import SeamreachError
from seamreach.core.json_schema import replace_surrogates
from seamreach.llm.chunks import Failure, Finish, ModelError, Usage
from seamreach.llm.messages import Message, ToolCall, essential_block
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import ChatModel, OutputError, Reply, Stream

MAX_OVERFLOWS = 5
"""How often one step may overflow the window. Each overflow is followed by a compaction that aims lower."""
_FULL_WINDOW = ("model_context_window_exceeded", "model_length")


@dataclass(kw_only=True)
class Steps:
    """Drives one run: asks the model, runs the tool calls in its turn, and repeats until the run ends."""

    model: ChatModel
    request: ChatRequest
    toolbox: Toolbox
    deps: object
    journal: Journal
    signal: AbortSignal
    compactor: Compactor
    max_steps: int
    call_slots: asyncio.Semaphore
    approval_wait: float
    _updates: asyncio.Queue[ApprovalRequired | None] = field(default_factory=asyncio.Queue)
    """Running calls put their requests for approval here, and None when they end."""

    async def run(self, start: RunStarted, *, brings_history: bool) -> Events:
        conversation = self.journal.conversation
        if conversation.is_interrupted and start.messages in ([], conversation.run.messages):
            await self.journal.record(RunResumed())
        elif not start.messages and not conversation.history:
            raise SeamreachError(f'the session "{self.journal.session}" has nothing to resume. Pass a prompt.')
        elif brings_history and conversation.history:
            raise SeamreachError(f'the session "{self.journal.session}" has its own messages. Leave out `messages`.')
        elif start.messages or not conversation.is_answered:
            async with aclosing(self._run_calls(skip_reason="a new message came first")) as results:
                async for result in results:
                    yield result
            await self.journal.record(start)

        while True:
            async with aclosing(self._run_calls(skip_reason=self._skip_reason())) as results:
                async for result in results:
                    yield result
            if conversation.open_calls and self.signal.is_set:
                continue  # An abort closes the calls that awaited approval.
            if done := self._ending():
                break
            async with aclosing(self._step()) as events:
                async for event in events:
                    yield event
        if not conversation.is_answered:
            await self.journal.record(RunEnded(done.reason))
        yield done

    async def _step(self) -> Events:
        """One turn of the model, after any compaction that it needs."""
        overflow = None
        for _ in range(MAX_OVERFLOWS):
            shrank = False
            try:
                async with aclosing(self.compactor.compact(self._next_request(), overflowed=bool(overflow))) as stages:
                    async for compacted in stages:
                        shrank = True
                        yield compacted
            except Aborted:
                return
            except ModelError as error:
                failure = _reworded(error.failure, "the conversation had to be summarised, and that failed")
                await self.journal.record(Turn("error", failure=failure))
                return
            if self.signal.is_set:
                return
            if overflow and not shrank:
                break
            async with Stream.of(self.model.stream(self._next_request())) as stream:
                with self.signal.on_abort(stream.abort):
                    async for chunk in stream:
                        if isinstance(chunk, Finish):
                            await self.journal.record(_as_turn(stream.reply))
                        yield chunk
            if (overflow := _overflow(stream.reply)) is None:
                return
        assert overflow is not None
        advice = (
            "even with the conversation compacted, the latest message, the system prompt and the tools do not fit. "
            "Shorten them, lower max_tokens, or choose a model with a larger context window"
        )
        await self.journal.record(Turn("error", failure=_reworded(overflow, advice)))

    async def _run_calls(self, *, skip_reason: str | None) -> Events:
        """Runs the turn's open calls side by side, and gives their results in the model's order.

        With a `skip_reason`, no new call starts. A call that awaits approval stays open.
        """
        open_calls = self.journal.conversation.open_calls
        tasks = [asyncio.create_task(self._run_logged(at, call, skip_reason)) for at, call in open_calls.items()]
        try:
            for task in tasks:
                task.add_done_callback(lambda _: self._updates.put_nowait(None))
                while not (task.done() and self._updates.empty()):
                    if approval := await self._updates.get():
                        yield approval
                if outcome := task.result():
                    yield outcome
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    async def _run_logged(self, position: int, call: ToolCall, skip_reason: str | None) -> ToolOutcome | None:
        async with self.call_slots:
            outcome = replace_surrogates(await self._outcome(position, call, skip_reason))
            await self.journal.record(CallEnded(position, outcome) if outcome else CallHeld(position))
        return outcome

    async def _outcome(self, position: int, call: ToolCall, skip_reason: str | None) -> ToolOutcome | None:
        conversation, audited = self.journal.conversation, self.toolbox.is_audited(call)
        context = ToolContext(
            deps=self.deps,
            request_id=conversation.request_id(position),
            trace_id=conversation.run.trace_id,
            user_stamp=conversation.run.user_stamp,
            resumed=position in conversation.started,
        )
        if context.resumed and not audited:
            return interrupted(call, request_id=None)
        if not context.resumed:
            if not (skip_reason or self.signal.is_set):
                await self.journal.record(CallStarted(position))
            if skip_reason or self.signal.is_set:
                return not_run(call, skip_reason or "the run was aborted")
        try:
            return await self.signal.guard(self._invoke(call, context, may_wait=skip_reason is None))
        except Aborted:
            return interrupted(call, request_id=context.request_id if audited else None)
        except NeedsApproval:
            return not_run(call, skip_reason) if skip_reason else None

    async def _invoke(self, call: ToolCall, context: ToolContext, *, may_wait: bool) -> ToolOutcome:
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
            self._updates.put_nowait(event)
            if not self.approval_wait:
                raise
        return await self.toolbox.run(call, replace(context, wait=self.approval_wait, resumed=False))

    def _next_request(self) -> ChatRequest:
        conversation, choice = self.journal.conversation, self.request.tool_choice
        if conversation.has_called and choice != "none":
            choice = None  # A run that forced a call at every step could never end.
        messages = list(conversation.view.messages)
        return self.request.replace(messages=messages, tool_choice=choice, trace_id=conversation.run.trace_id)

    def _skip_reason(self) -> str | None:
        conversation = self.journal.conversation
        if conversation.turn and conversation.turn.reason != "tool_calls":
            return f"your turn ended in {conversation.turn.reason}"
        return "the run reached its step limit" if conversation.steps >= self.max_steps else None

    def _ending(self) -> Done | None:
        conversation, turn = self.journal.conversation, self.journal.conversation.turn
        if turn and turn.reason == "stop":
            return self._answer(turn.message or Message.assistant())
        if self.signal.is_set:
            return conversation.done("abort", problem=why_unfinished(Finish("abort")))
        if names := ", ".join(call.name for call in conversation.open_calls.values()):
            problem = f"{names} needs a person's approval. Decide it with `seamreach pending`, and resume the run."
            return conversation.done("approval_required", problem=problem)
        if turn and turn.reason != "tool_calls" and turn.reason != "pause":
            return conversation.done(turn.reason, problem=why_unfinished(turn), failure=turn.failure)
        if conversation.steps >= self.max_steps:
            problem = f"the agent was still at work when it reached max_steps={self.max_steps}. Raise that limit."
            return conversation.done("max_steps", problem=problem)
        return None

    def _answer(self, message: Message) -> Done:
        conversation, output = self.journal.conversation, self.request.output
        try:
            value: Any = message.text if output is None else Reply(message, None, Finish("stop"), output).output
        except OutputError as error:
            return conversation.done("invalid_output", problem=str(error))
        return conversation.done("stop", text=message.text, output=value)


def _overflow(reply: Reply) -> Failure | None:
    """The failure, if the window was full. Some providers report that as an empty answer that hit its limit."""
    finish = reply.finish
    if reply.message.content:  # Asking again after any output would repeat that output.
        return None
    if finish.reason == "length" and (finish.raw_reason in _FULL_WINDOW or (reply.usage or Usage()).output_tokens == 0):
        return Failure("context_overflow", "the conversation leaves no room for an answer.")
    return finish.failure if finish.failure and finish.failure.kind == "context_overflow" else None


def _as_turn(reply: Reply) -> Turn:
    finish, usage = reply.finish, reply.usage
    if overflow := _overflow(reply):
        return Turn("error", None, finish.model, usage, overflow)
    # Providers refuse an empty message, and a fragment would be taken for the model's whole turn.
    if finish.reason in ("error", "abort") or not reply.message.content:
        return Turn(finish.reason, None, finish.model, usage, finish.failure)
    if finish.reason in ("stop", "tool_calls") and (block := essential_block(reply.message.content)):
        problem = f"the model answered with {block.kind}, which an agent cannot act on. Call it with `seam.complete`."
        return Turn("error", None, finish.model, usage, Failure("invalid_request", problem))
    turn = Turn(finish.reason, reply.message, finish.model, usage, finish.failure)
    if usage and usage.input_tokens and finish.attempts <= 1:  # After retries, the usage is a sum.
        turn.context_tokens = usage.input_tokens + (usage.output_tokens or 0)
    return turn


def _reworded(failure: Failure, opening: str) -> Failure:
    return msgspec.structs.replace(failure, message=f"{opening}. The model's error: {failure.message}")
