"""What one run has said and spent so far. Every message enters through `add`."""

from collections.abc import Iterable
from secrets import token_hex
from typing import Any

from seamreach.agent.events import Done, EndReason
from seamreach.errors import SeamreachError
from seamreach.llm.chunks import Usage
from seamreach.llm.messages import Message, ToolCall
from seamreach.llm.reply import Reply


class Conversation:
    def __init__(self, earlier: Iterable[Message], *, trace_id: str | None) -> None:
        self.messages = list(earlier)
        if not all(isinstance(message, Message) for message in self.messages):
            raise SeamreachError("messages must be Message objects. Convert a dict with Message.from_openai(…).")
        # Runs may share a trace, so request ids come from an id of the run's own.
        self._run_id = f"run-{token_hex(8)}"
        self.trace_id = trace_id or self._run_id
        self.steps = 0
        self._usage = Usage()

    def add(self, message: Message) -> None:
        self.messages.append(message)

    def add_turn(self, reply: Reply) -> list[ToolCall]:
        """Counts a turn and keeps its message. Gives the calls that now need a result, whether or not they may run."""
        usage = reply.usage or Usage()
        self._usage = self._usage + usage if self.steps else usage
        self.steps += 1
        # Providers refuse an empty message, and a fragment would be taken for the model's whole turn.
        if reply.finish.reason in ("error", "abort") or not reply.message.content:
            return []
        self.add(reply.message)
        return reply.message.tool_calls

    def request_id(self, position: int) -> str:
        """The id for the call at `position` in the latest turn. The model's own call ids may repeat."""
        return f"{self._run_id}-{self.steps}-{position + 1}"

    def end(self, reason: EndReason, **facts: Any) -> Done:
        return Done(
            reason=reason, messages=self.messages, usage=self._usage, steps=self.steps, trace_id=self.trace_id, **facts
        )
