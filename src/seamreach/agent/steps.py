"""One run, step by step. Each step is decided from the conversation's state, so a resumed run needs no other path."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

import msgspec

from seamreach.agent.aborting import Aborted, AbortSignal
from seamreach.agent.calls import Calls
from seamreach.agent.compaction import Compactor
from seamreach.agent.entries import RunEnded, RunResumed, RunStarted, Turn
from seamreach.agent.events import AgentEvent, Done
from seamreach.agent.journal import Journal
from seamreach.agent.run import why_unfinished
from seamreach.core.errors import SeamreachError
from seamreach.llm.chunks import Failure, Finish, ModelError, Usage
from seamreach.llm.messages import Message
from seamreach.llm.reply import OutputError, Reply
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import ChatModel, Stream

MAX_OVERFLOWS = 5
"""In one step. Each is followed by a compaction that aims lower."""
_FULL_WINDOW = ("model_context_window_exceeded", "model_length")

Events = AsyncGenerator[AgentEvent, None]


@dataclass(kw_only=True)
class Steps:
    model: ChatModel
    request: ChatRequest
    journal: Journal
    signal: AbortSignal
    calls: Calls
    compactor: Compactor
    max_steps: int

    async def run(self, start: RunStarted, *, brings_history: bool) -> Events:
        conversation = self.journal.conversation
        if conversation.is_interrupted and start.messages in ([], conversation.run.messages):
            await self.journal.record(RunResumed())
        elif not start.messages and not conversation.history:
            raise SeamreachError(f'the session "{self.journal.session}" has nothing to resume. Pass a prompt.')
        elif brings_history and conversation.history:
            raise SeamreachError(f'the session "{self.journal.session}" has its own messages. Leave out `messages`.')
        elif start.messages or not conversation.is_answered:
            async with aclosing(self.calls.settle(unless="a new message came first")) as results:
                async for result in results:
                    yield result
            await self.journal.record(start)

        while True:
            async with aclosing(self.calls.settle(unless=self._why_no_calls())) as results:
                async for result in results:
                    yield result
            if conversation.open_calls and self.signal.is_set:
                continue  # an abort closes those that awaited approval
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
                with self.signal.calling(stream.abort):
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

    def _next_request(self) -> ChatRequest:
        conversation, choice = self.journal.conversation, self.request.tool_choice
        if conversation.has_called and choice != "none":
            choice = None  # a choice forced at every step could never end
        messages = list(conversation.view.messages)
        return self.request.replace(messages=messages, tool_choice=choice, trace_id=conversation.run.trace_id)

    def _why_no_calls(self) -> str | None:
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
    """Some providers report a full window as an answer that reached its limit with nothing written."""
    finish = reply.finish
    if reply.message.content:  # asking again after any output would repeat it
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
    turn = Turn(finish.reason, reply.message, finish.model, usage, finish.failure)
    if usage and usage.input_tokens and finish.attempts <= 1:  # the usage of several attempts is their sum
        turn.context_tokens = usage.input_tokens + (usage.output_tokens or 0)
    return turn


def _reworded(failure: Failure, opening: str) -> Failure:
    return msgspec.structs.replace(failure, message=f"{opening}. The model's error: {failure.message}")
