"""What a check found, and the rules that hold for any stream's chunks."""

from collections.abc import Sequence
from copy import deepcopy

from seamreach.llm.chunks import BlockStart, Finish, StreamChunk
from seamreach.llm.invariants import Checker
from seamreach.llm.messages import Message, Text, ToolCall
from seamreach.llm.own_models import storable
from seamreach.llm.progress import Progress
from seamreach.llm.request import ChatRequest, Tool


class ConformanceError(AssertionError):
    """A conformance check failed. `problems` has a line for each fault: when it happened, and the fix."""

    def __init__(self, problems: list[str]) -> None:
        super().__init__("\n- ".join(["it does not keep the contract:", *problems]))
        self.problems = problems


class Findings:
    """The problems that a conformance check has found so far, each with the first case that showed it."""

    def __init__(self) -> None:
        self._first_seen: dict[str, str] = {}

    def add(self, case: str, problem: str) -> None:
        self._first_seen.setdefault(problem, case)

    def raised(self, case: str, error: Exception) -> None:
        self.add(case, f'it raised {error!r}. Catch it, and yield Finish("error", failure=Failure(kind, message)).')

    def check_stream(self, case: str, chunks: Sequence[StreamChunk]) -> Finish | None:
        """The finish, if the chunks keep the stream's rules."""
        checker = Checker(Progress())
        for chunk in chunks:
            if checker.finish is not None:
                self.add(case, "it sent a chunk after the finish. Send exactly one finish, and then stop.")
                return None
            admitted = checker.admit(chunk)
            if (
                isinstance(admitted, Finish)
                and admitted.failure
                and admitted.failure is not getattr(chunk, "failure", None)
            ):
                order = "Send each block's start, deltas and whole end, then at most one usage, then one finish."
                self.add(case, f"{admitted.failure.message.partition(': ')[2]} {order}")
                return None
        if checker.finish is None:
            self.add(case, "it ended without a finish. End every stream with one, of `error` if the source broke off.")
        else:
            self._check_content(case, [*chunks[:-1], checker.finish])
        return checker.finish

    def _check_content(self, case: str, chunks: Sequence[StreamChunk]) -> None:
        for chunk in chunks:
            try:
                if storable(chunk) != chunk:
                    raise ValueError(f"its {chunk.type} changes when it is stored as JSON")
            except ValueError as error:
                self.add(case, f"{error}. Give each field its declared type, and replay state only JSON's own types.")
        ids = [chunk.id for chunk in chunks if isinstance(chunk, BlockStart) and chunk.kind == "tool_call"]
        if len(set(ids)) < len(ids):
            self.add(case, "two tool calls of one answer have the same id. Give each its own.")

    def check_unchanged(self, case: str, request: ChatRequest, before: ChatRequest) -> None:
        if changed := [name for name in request.__struct_fields__ if getattr(request, name) != getattr(before, name)]:
            self.add(case, f"it changed the request's {', '.join(changed)}. Work on a copy: request.replace(…).")

    def conclude(self) -> None:
        if self._first_seen:
            raise ConformanceError([f"{case}: {problem}" for problem, case in self._first_seen.items()])


def sample_request(given: ChatRequest | None) -> ChatRequest:
    """A fresh copy of `given`, or else a conversation with a tool call in it."""
    if given is not None:
        return deepcopy(given)
    messages = [
        Message.user("How is Paris?"),
        Message.assistant(Text("I will look."), ToolCall("call_weather", "weather", '{"city":"Paris"}')),
        Message.tool_result("call_weather", "Sunny"),
    ]
    schema = {"type": "object", "properties": {"city": {"type": "string"}}}
    return ChatRequest(messages, system="Be brief.", tools=[Tool("weather", "The weather in a city.", schema)])
