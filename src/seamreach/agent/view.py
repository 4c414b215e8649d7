"""The messages that the model is shown: the conversation, less what compaction has taken out."""

from collections.abc import Sequence

from seamreach.llm.messages import ContentBlock, Message, Text, ToolResult

SUMMARY_OPENING = "A summary of the conversation so far, which is too long to show:\n\n"
_NOTE_LENGTH = 120
"""More than the note that `shorten` adds, so that what has been cut is not cut again."""


class View:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.prompt: Message | None = None
        """What the model is working on, which is never summarised."""
        self.summary: Message | None = None
        self.counted: tuple[int, int] | None = None
        """How many of the messages a provider has counted, and their tokens with the rest of the request."""

    def is_pinned(self, message: Message) -> bool:
        return message is self.prompt or message.role == "system"

    def trim(self, count: int, characters: int) -> None:
        self._replace(count, trim_results(self.messages[:count], characters))

    def summarise(self, count: int, text: str) -> None:
        pinned = [message for message in self.messages[:count] if self.is_pinned(message)]
        self.summary = Message.user(SUMMARY_OPENING + text)
        self._replace(count, sorted([self.summary, *pinned], key=lambda message: message.role != "system"))

    def _replace(self, count: int, messages: list[Message]) -> None:
        # Anthropic binds thinking to all that came before it, and refuses it once any of that has changed.
        self.messages = [_without_reasoning(message) for message in (*messages, *self.messages[count:])]
        self.counted = None


def trim_results(messages: Sequence[Message], characters: int) -> list[Message]:
    return [
        Message(message.role, [_trim(block, characters) for block in message.content])
        if holds_results(message)
        else message
        for message in messages
    ]


def holds_results(message: Message) -> bool:
    return any(isinstance(block, ToolResult) for block in message.content)


def shorten(text: str, characters: int) -> str:
    """Keeps both ends, as a total or an error often comes last."""
    if len(text) <= characters + _NOTE_LENGTH:
        return text
    tail = characters // 4
    note = f"\n[{len(text) - characters:,} characters were cut here, to fit the context window]\n"
    return text[: characters - tail] + note + text[len(text) - tail :]


def _without_reasoning(message: Message) -> Message:
    content: list[ContentBlock] = [block for block in message.content if block.type not in ("thinking", "opaque")]
    return message if len(content) == len(message.content) else Message(message.role, content)


def _trim(block: ContentBlock, characters: int) -> ContentBlock:
    if not isinstance(block, ToolResult):
        return block
    parts = [part.text if isinstance(part, Text) else f"[{part.type} removed to save room]" for part in block.content]
    text = shorten("\n".join(parts), characters)
    return block if text == block.text else ToolResult(block.call_id, [Text(text)], block.is_error)
