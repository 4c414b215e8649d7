"""A view of tool calls while their arguments stream: for live display, and for giving up on a bad call early."""

from collections.abc import Iterable, Mapping
from typing import Any

from seamreach.core.errors import suggest
from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart
from seamreach.llm.partial.expectations import Expectation
from seamreach.llm.partial.parser import Mismatch, PartialParser
from seamreach.llm.request import Tool


class PartialCall:
    """One call so far. It is only a view: a call is run from the finished reply, never from here."""

    def __init__(self, call_id: str, name: str, schema: Mapping[str, Any] | None = None) -> None:
        self.id = call_id
        self.name = name
        self.complete = False
        self.problem: str | None = None
        """Set as soon as no continuation could make the call valid."""
        self._parser = PartialParser(Expectation.of(schema or {}))

    @property
    def arguments(self) -> dict[str, Any]:
        """What has arrived, an unfinished string included. This is one object that grows: copy it to keep it."""
        return self._parser.value

    def feed(self, delta: str, *, last: bool = False) -> None:
        if self.problem is not None:
            return
        try:
            self._parser.feed(delta)
            if last:
                self._parser.close()
                self.complete = True
        except Mismatch as error:
            self.problem = str(error)


class PartialCalls:
    """Follows a stream's tool calls. With `tools`, each is also checked against its tool's schema."""

    def __init__(self, tools: Iterable[Tool] | None = None) -> None:
        self._schemas = None if tools is None else {tool.name: tool.parameters for tool in tools}
        self._open: dict[int, PartialCall] = {}

    def feed(self, chunk: object) -> PartialCall | None:
        """Takes any chunk or agent event, and returns the call that it started, added to or ended."""
        if isinstance(chunk, BlockStart):
            self._open.pop(chunk.index, None)  # left open by an earlier turn that failed
            return self._start(chunk) if chunk.kind == "tool_call" else None
        if not isinstance(chunk, BlockDelta | BlockEnd) or (call := self._open.get(chunk.index)) is None:
            return None
        if isinstance(chunk, BlockDelta):
            call.feed(chunk.delta)
        else:
            self._open.pop(chunk.index).feed("", last=True)
        return call

    def _start(self, start: BlockStart) -> PartialCall:
        name = start.name or ""
        call = self._open[start.index] = PartialCall(start.id or "", name, (self._schemas or {}).get(name))
        if self._schemas is not None and name not in self._schemas:
            call.problem = f'there is no tool "{name}". {suggest(name, self._schemas)}'
        return call
