"""Token counts without a tokenizer: good enough to choose a model, or to see that a window is filling."""

from collections.abc import Iterable

import msgspec

from seamreach.llm.messages import ContentBlock, Document, Image, Message, Opaque, Text, Thinking, ToolCall
from seamreach.llm.request import ChatRequest

MESSAGE_TOKENS = 4
IMAGE_TOKENS = 1600
DOCUMENT_BYTES_PER_TOKEN = 20


def estimate_tokens(subject: ChatRequest | Iterable[Message]) -> int:
    if not isinstance(subject, ChatRequest):
        return sum([MESSAGE_TOKENS + sum(map(block_tokens, message.content)) for message in subject])
    tools = msgspec.json.encode(subject.tools).decode() if subject.tools else ""
    return estimate_tokens(subject.messages) + text_tokens(subject.system or "") + text_tokens(tools)


def text_tokens(text: str) -> int:
    """Four characters of English make a token, and about one of Chinese."""
    wide = 0 if text.isascii() else (len(text.encode(errors="replace")) - len(text)) // 2
    return (len(text) - wide + 3) // 4 + wide


def block_tokens(block: ContentBlock) -> int:
    if isinstance(block, Text | Thinking):
        return text_tokens(block.text)
    if isinstance(block, ToolCall):
        return MESSAGE_TOKENS + text_tokens(block.name) + text_tokens(block.arguments)
    if isinstance(block, Image):
        return IMAGE_TOKENS
    if isinstance(block, Document):
        is_text = (block.media_type or "").startswith("text/")
        return max(IMAGE_TOKENS, len(block.data or "") // (5 if is_text else DOCUMENT_BYTES_PER_TOKEN))
    if isinstance(block, Opaque):
        return len(msgspec.json.encode(block.data)) // 4
    return MESSAGE_TOKENS + sum(map(block_tokens, block.content))
