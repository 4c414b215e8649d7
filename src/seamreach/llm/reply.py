"""A whole answer: a stream, folded."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from seamreach.core.errors import SeamreachError
from seamreach.llm.chunks import Finish, Usage
from seamreach.llm.messages import Message, Source, ToolCall


class OutputError(SeamreachError):
    """There is no structured answer that can be trusted."""


@dataclass
class Reply:
    message: Message
    """The answer as the next message of the conversation, with its replay state."""
    usage: Usage | None
    finish: Finish
    output_type: Any = field(default=None, repr=False)

    @property
    def text(self) -> str:
        return self.message.text

    @property
    def sources(self) -> list[Source]:
        return self.message.sources

    @property
    def thinking(self) -> str:
        return self.message.thinking

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls to run. A turn that was cut short has none, whatever its message holds."""
        return self.message.tool_calls if self.finish.reason == "tool_calls" else []

    @cached_property
    def output(self) -> Any:
        """The answer, validated against the request's `output`. Raises `OutputError` unless the model finished it."""
        from seamreach.llm.output import read_output

        if self.output_type is None:
            raise OutputError("the request asked for no structured answer. Give it `output=`, or read `text`.")
        if self.finish.reason != "stop":
            raise OutputError(f'the model did not finish its answer: it ended with "{self.finish.reason}".')
        try:
            return read_output(self.text, self.output_type)
        except ValueError as error:
            raise OutputError(f"the answer does not follow the schema: {error}") from None
