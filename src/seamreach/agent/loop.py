"""The agent loop: stream a turn, run the calls that it makes, and feed back the results, until there is an answer."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from seamreach.agent.conversation import Conversation
from seamreach.agent.events import AgentEvent, Done
from seamreach.agent.functions import FunctionTool
from seamreach.agent.run import Run, RunFailed, RunResult, why_unfinished
from seamreach.agent.tools import AgentTool, CallContext, CallFailed, Toolbox, failed
from seamreach.errors import SeamreachError, suggest
from seamreach.llm.messages import ContentBlock, Message
from seamreach.llm.reply import OutputError, Reply
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import ChatModel, Stream

if TYPE_CHECKING:
    from seamreach.runtime.reach import Reach

Prompt = str | Message | Sequence[str | ContentBlock] | None

_REQUEST_FIELDS = frozenset(ChatRequest.__struct_fields__) - {"messages", "tools"}


class Agent:
    """A model with tools. It keeps nothing between runs, so one agent can serve many at once.

    `fields` are those of `ChatRequest`, such as `system`, `model`, `output` and `max_tokens`. A run can override them.
    """

    def __init__(
        self,
        seam: ChatModel,
        *,
        tools: Iterable[Callable[..., Any]] = (),
        reach: "Reach | None" = None,
        max_steps: int = 20,
        **fields: Any,
    ) -> None:
        if max_steps < 1:
            raise SeamreachError(f"max_steps is {max_steps}, but a run needs at least 1.")
        self._seam = seam
        self._functions = [FunctionTool(function) for function in tools]
        self._toolbox = Toolbox(self._functions)
        self._reach = reach
        self._max_steps = max_steps
        self._request = _with_fields(ChatRequest(messages=()), fields)

    async def run(self, /, prompt: Prompt = None, **options: Any) -> RunResult:
        """Runs to the end, with the options of `stream`. Raises `ModelError` if a model call fails."""
        async with aclosing(self.stream(prompt, **options)) as events:
            [done] = [event async for event in events if isinstance(event, Done)]
        if done.reason == "error" and done.failure:
            raise RunFailed(done.failure, RunResult(done))
        return RunResult(done)

    def stream(
        self,
        prompt: Prompt = None,
        *,
        messages: Iterable[Message] = (),
        deps: Any = None,
        trace_id: str | None = None,
        user_stamp: str | None = None,
        **fields: Any,
    ) -> Run:
        """Every chunk of every turn, a `tool_result` after each call, and last of all `done`."""
        request = _with_fields(self._request, fields)
        if deps is None and (needy := next((tool for tool in self._functions if tool.needs_deps), None)):
            raise SeamreachError(f"{needy.origin} takes `deps`, and this run has none. Pass deps=… to the run.")
        conversation = Conversation(messages, trace_id=trace_id)
        if prompt is not None:
            conversation.add(prompt if isinstance(prompt, Message) else Message.user(prompt))
        if not conversation.messages:
            raise SeamreachError("there is nothing to answer. Pass a prompt, or earlier messages.")
        return Run(lambda: self._loop(request, conversation, deps=deps, user_stamp=user_stamp))

    async def _loop(
        self, request: ChatRequest, conversation: Conversation, *, deps: Any, user_stamp: str | None
    ) -> AsyncGenerator[AgentEvent, None]:
        toolbox = await self._current_tools()
        request = request.replace(tools=toolbox.specs)
        done = None
        while done is None:
            async with Stream.of(self._seam.stream(request.replace(messages=list(conversation.messages)))) as stream:
                async for chunk in stream:
                    yield chunk
            reply = stream.reply
            calls = conversation.add_turn(reply)

            goes_on = reply.finish.reason in ("tool_calls", "pause") and conversation.steps < self._max_steps
            for position, call in enumerate(calls):
                if goes_on and reply.tool_calls:
                    context = CallContext(
                        deps=deps,
                        request_id=conversation.request_id(position),
                        trace_id=conversation.trace_id,
                        user_stamp=user_stamp,
                    )
                    outcome = await toolbox.run(call, context)
                else:
                    outcome = failed(call, _not_run(reply))
                conversation.add(Message("tool", [outcome.as_block()]))
                yield outcome

            if not goes_on:
                done = self._ending(conversation, reply, request.output)
            elif reply.tool_calls and request.tool_choice != "none":
                request = request.replace(tool_choice=None)  # a choice forced at every step could never end
        yield done

    async def _current_tools(self) -> Toolbox:
        if self._reach is None:
            return self._toolbox
        from seamreach.agent.actions import action_tools

        tools: list[AgentTool] = [*self._functions, *await action_tools(self._reach)]
        return Toolbox(tools)

    def _ending(self, conversation: Conversation, reply: Reply, output: Any) -> Done:
        finish = reply.finish
        match finish.reason:
            case "stop":
                try:
                    value = reply.text if output is None else replace(reply, output_type=output).output
                except OutputError as error:
                    return conversation.end("invalid_output", problem=str(error))
                return conversation.end("stop", text=reply.text, output=value)
            case "tool_calls" | "pause":
                problem = f"the agent was still at work when it reached max_steps={self._max_steps}. Raise that limit."
                return conversation.end("max_steps", problem=problem)
            case reason:
                return conversation.end(reason, problem=why_unfinished(finish), failure=finish.failure)


def _not_run(reply: Reply) -> CallFailed:
    cause = "the run reached its step limit" if reply.tool_calls else f"your turn ended in {reply.finish.reason}"
    return CallFailed("not_run", f"This call did not run, because {cause}. Make it again if it is still needed.")


def _with_fields(request: ChatRequest, fields: dict[str, Any]) -> ChatRequest:
    for name in fields.keys() - _REQUEST_FIELDS:
        raise SeamreachError(f'"{name}" is not an option here. {suggest(name, _REQUEST_FIELDS)}')
    return request.replace(**{name: value for name, value in fields.items() if value is not None})
