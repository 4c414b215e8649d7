"""The state of a conversation, folded from its entries. A live run and a loaded log go through the same `apply`."""

from typing import Any

from seamreach.agent import entries
from seamreach.agent.entries import Entry, RunStarted, Turn
from seamreach.agent.events import Done, EndReason, ToolOutcome
from seamreach.agent.tools import interrupted, not_run
from seamreach.agent.view import View
from seamreach.llm.chunks import Usage
from seamreach.llm.messages import Message, ToolCall


class Conversation:
    def __init__(self) -> None:
        self.history: list[Message] = []
        """Every message, as it was before any compaction."""
        self.view = View()
        self._start(RunStarted("", [], ""))

    def _start(self, run: RunStarted) -> None:
        self.run = run
        self.steps = 0
        self.usage: Usage | None = None
        self.has_called = False
        self.ended: EndReason | None = None
        self._take(None)

    def _take(self, turn: Turn | None) -> None:
        self.turn = turn
        self.calls: list[ToolCall] = turn.message.tool_calls if turn and turn.message else []
        self.started: set[int] = set()
        self._outcomes: dict[int, ToolOutcome] = {}

    @property
    def open_calls(self) -> dict[int, ToolCall]:
        """The latest turn's calls that have no result yet, by position."""
        return {position: call for position, call in enumerate(self.calls) if position not in self._outcomes}

    @property
    def is_answered(self) -> bool:
        return self.turn is not None and self.turn.reason == "stop"

    @property
    def is_interrupted(self) -> bool:
        """Whether the latest run stopped for a reason that taking it up again can overcome."""
        return bool(self.history) and not self.is_answered and self.ended in (None, "approval_required", "error")

    def request_id(self, position: int) -> str:
        """The id for the call at `position` in the latest turn. The model's own call ids may repeat."""
        return f"{self.run.id}-{self.steps}-{position + 1}"

    def apply(self, entry: Entry) -> None:
        match entry:
            case RunStarted():
                self._start(entry)
                self._add(*entry.messages)
                self.view.prompt = next((each for each in entry.messages[::-1] if _is_prompt(each)), self.view.prompt)
            case entries.RunResumed():
                self.ended = None
                if self.turn and self.turn.reason in ("error", "abort"):
                    self._take(None)
            case Turn():
                self._add_turn(entry)
            case entries.CallStarted(position):
                self.started.add(position)
            case entries.CallHeld(position):
                self.started.discard(position)
            case entries.CallEnded(position, outcome):
                self._outcomes[position] = outcome
                if len(self._outcomes) == len(self.calls):
                    self._add(*[_as_message(self._outcomes[each]) for each in range(len(self.calls))])
                    self._note_refusal()
            case entries.Trimmed(count, characters):
                self.view.trim(count, characters)
            case entries.Summarised(count, text):
                self.view.summarise(count, text)
            case entries.Spent(usage):
                self._spend(usage)
            case entries.RunEnded(reason):
                self.ended = reason

    def done(self, reason: EndReason, **facts: Any) -> Done:
        messages = list(self.view.messages)
        if self.open_calls:  # they stay open in the log, for a later run to finish
            for position, call in enumerate(self.calls):
                messages.append(_as_message(self._outcomes.get(position) or self._stand_in(position, call)))
        usage = self.usage or Usage()
        return Done(
            reason=reason, messages=messages, usage=usage, steps=self.steps, trace_id=self.run.trace_id, **facts
        )

    def _stand_in(self, position: int, call: ToolCall) -> ToolOutcome:
        if position in self.started:
            return interrupted(call, request_id=None)
        return not_run(call, "the run ended first, or a person has yet to approve it")

    def _add_turn(self, turn: Turn) -> None:
        self._take(turn)
        self.has_called |= bool(self.calls)
        if turn.reason != "error":
            self.steps += 1
        if turn.usage or turn.message:  # an answer with no usage makes the cost unknown, and a refusal does not
            self._spend(turn.usage or Usage())
        if turn.message:
            self._add(turn.message)
        if turn.context_tokens:
            self.view.counted = len(self.view.messages), turn.context_tokens
        if not self.calls:
            self._note_refusal()

    def _note_refusal(self) -> None:
        """Without this, the model would not know why its answer is missing, and would give it again."""
        turn = self.turn
        if turn and "content_filter" in (turn.reason, turn.failure and turn.failure.kind):
            said = f" It said: {turn.failure.message}" if turn.failure else ""
            self._add(Message.user(f"[Not from the user: a content filter stopped the last answer.{said}]"))

    def _add(self, *messages: Message) -> None:
        self.history += messages
        self.view.messages += messages

    def _spend(self, usage: Usage) -> None:
        self.usage = self.usage + usage if self.usage else usage


def _is_prompt(message: Message) -> bool:
    return message.role == "user" and all(block.type != "tool_result" for block in message.content)


def _as_message(outcome: ToolOutcome) -> Message:
    return Message("tool", [outcome.as_block()])
