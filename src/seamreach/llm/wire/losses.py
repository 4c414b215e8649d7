"""Finds the parts of a translated answer that its reader's protocol has no form for.

Such a part is left out with a notice. If the answer means nothing without it, the call fails instead.
"""

from collections.abc import Sequence

from seamreach.llm.chunks import FinishReason, ModelError, OutputBlock
from seamreach.llm.messages import Image, Opaque, Text, essential_block, has_answer
from seamreach.llm.request import ChatRequest
from seamreach.llm.wire.sources import MESSAGES, RESPONSES

ABOUT_THE_ANSWER = "the answer's "
"""Starts each notice that is known only once the answer has come, and so too late for a stream's headers."""
MAX_LOSSES = 20

# By a client's protocol: how the kinds of its own opaque blocks end. Another's would make a strict client fail.
_OWN_KINDS = {
    MESSAGES: ("redacted_thinking", "_tool_use", "_tool_result", "_tool_listing", "container_upload"),
    RESPONSES: ("_call", "_output", "_approval_request", "_approval_response", "_tools", "program"),
    "gemini": ("executableCode", "codeExecutionResult", "inlineData", "fileData", "toolCall", "toolResponse"),
}


def carries(protocol: str, block: OutputBlock) -> bool:
    """Whether a client of this protocol can be sent the block."""
    if isinstance(block, Image):
        return protocol != MESSAGES and (protocol != RESPONSES or block.data is not None)
    if not isinstance(block, Opaque):
        return True
    if block.kind == "compaction":  # Two protocols use this name.
        return protocol == (RESPONSES if "id" in block.data else MESSAGES)
    return block.kind.endswith(_OWN_KINDS.get(protocol, ()))


def loss_notices(
    request: ChatRequest, blocks: Sequence[OutputBlock], reason: FinishReason, unread: Sequence[str] = ()
) -> list[str]:
    """Says what the reader will not get. Raises `ModelError` if the rest would pass for a finished answer.

    `unread` names what the decoder made no block of.
    """
    is_finished = reason in ("stop", "tool_calls")
    essential = essential_block(blocks) if is_finished else None
    lost, vital, notices = list(unread), None, list[str]()
    if original := request.original:
        client = original.protocol
        unsent = [block for block in blocks if not carries(client, block)]
        lost += [_name(block) for block in unsent if not (isinstance(block, Opaque) and block.is_reasoning)]
        sources = [source for block in blocks if isinstance(block, Text) for source in block.sources]
        if not all(source.url or source.protocol == client for source in sources):
            notices.append(f"{ABOUT_THE_ANSWER}citations that have no URL were dropped")
        if client == "gemini" and any(source.quote for source in sources):
            notices.append(f"{ABOUT_THE_ANSWER}citations lost the words that they quote")
        blocks = [block for block in blocks if carries(client, block)]
        if essential and not carries(client, essential):
            vital, essential = essential.kind, None
    elif essential:
        notices.append(f"{ABOUT_THE_ANSWER}{essential.kind} is in an opaque block, and the answer needs it")
    if vital or (lost and is_finished and not (essential or has_answer(blocks))):
        raise ModelError.of(
            "invalid_request",
            f"the answer means nothing without its {vital or lost[0]}, which cannot be translated. "
            "Do not ask for that, or use a gateway client of the provider's own protocol.",
        )
    names = list(dict.fromkeys(lost))[:MAX_LOSSES]
    return notices + [f"{ABOUT_THE_ANSWER}{name} was dropped, as it cannot be translated" for name in names]


def _name(block: OutputBlock) -> str:
    return block.kind if isinstance(block, Opaque) else block.type
