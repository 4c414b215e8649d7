"""Some models refuse a thinking block once anything before it has changed.

Each answer's replay state keeps a digest of what was sent. Where the same part of a later request has another
digest, the thinking is left out, so that compaction or a new system prompt does not break the conversation.
"""

from hashlib import sha256

import msgspec

from seamreach.llm.draft import Draft
from seamreach.llm.messages import Message, Opaque, ReplayState, Thinking


def drop_stale_thinking(draft: Draft) -> None:
    if not draft.dialect.thinking_bound_to_prefix:
        return
    request, encode = draft.request, msgspec.json.encode
    extra = request.extra or {}
    prefix = sha256(encode([request.system, request.tools, extra.get("system"), extra.get("tools")]))
    messages = []
    for message in request.messages:
        state = message.replay_state
        if state and state.turn.get("prefix") != prefix.hexdigest()[:16]:
            kept = [pair for pair in message.with_states() if not _is_thinking(pair[0])]
            if len(kept) < len(message.content) or "reasoning_details" in state.turn:
                draft.note("thinking was dropped, because the conversation before it has changed")
                own = ReplayState(state.issuer, [block_state for _, block_state in kept])
                message = Message("assistant", [block for block, _ in kept], own)
        if message.content:
            messages.append(message)
            prefix.update(encode([message.role, message.content]))
    request.messages, draft.prefix = messages, prefix.hexdigest()[:16]


def _is_thinking(block: object) -> bool:
    if isinstance(block, Opaque):
        return block.data.get("type") == "redacted_thinking" or "reasoningContent" in block.data
    return isinstance(block, Thinking)
