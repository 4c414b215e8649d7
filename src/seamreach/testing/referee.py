"""Signs answers, and holds a conversation to the rules of a tool loop as real providers do."""

from base64 import b64encode
from collections.abc import Sequence

from seamreach.llm.chunks import Batch, BlockStart
from seamreach.llm.messages import Message, Thinking, ToolResult
from seamreach.llm.wire.parts import UNSIGNED
from seamreach.testing.protocols import Served

_STATE_KEYS = ("signature", "thoughtSignature", "encrypted_content")
_PLACEHOLDERS = (UNSIGNED, b64encode(UNSIGNED.encode()).decode())


class Referee:
    """Signs the answers of one model on one protocol, and checks the conversations that come back to it."""

    def __init__(self, protocol: Served, model: str) -> None:
        self._protocol = protocol
        self._signs_every_call = protocol.signs_parts and not model.startswith(("gemini-1", "gemini-2"))
        self._thinking: dict[str, str] = {}
        """What each signature was issued for."""
        self._signed_calls: dict[tuple[str | None, str | None], str] = {}

    def sign(self, chunks: Batch, thinking: str, number: int) -> dict[int, str]:
        """The signatures of the answer to request `number`, by block."""
        calls = [(chunk.id, chunk.name) for chunk in chunks if isinstance(chunk, BlockStart) and chunk.id]
        if not (thinking or (calls and self._protocol.signs_parts)):
            for call in calls:  # a script may use an id again
                self._signed_calls.pop(call, None)
            return {}
        signature = f"scripted-signature-{number}"
        if self._protocol.signs_parts:
            signature = b64encode(signature.encode()).decode()
        self._thinking[signature] = thinking
        self._signed_calls.update(dict.fromkeys(calls, signature))
        return {0: signature}

    def objection(self, messages: Sequence[Message]) -> str | None:
        """What the vendor would say against this conversation."""
        asked = max((at for at in range(len(messages)) if _opens_turn(messages, at)), default=-1)
        for at, message in enumerate(messages):
            if message.role == "assistant" and (problem := self._check_signatures(message, current=at > asked)):
                return problem
        return self._check_results(messages)

    def _check_signatures(self, message: Message, *, current: bool) -> str | None:
        protocol, state = self._protocol, message.replay_state
        details = state.turn.get("reasoning_details", ()) if state else ()
        found = [detail.get("data") or detail.get("signature") for detail in details]
        for block, block_state in message.with_states():
            signature = next((block_state[key] for key in _STATE_KEYS if key in block_state), None)
            found.append(signature)
            # Claude's signature covers the text of its block.
            covers_text = isinstance(block, Thinking) and protocol.signs_text
            if covers_text and Thinking(self._thinking.get(str(signature), "\0")) != block:
                return protocol.foreign
        signatures = [str(signature) for signature in found if signature]
        if any(not (s in self._thinking or (protocol.signs_parts and s in _PLACEHOLDERS)) for s in signatures):
            return protocol.foreign
        if not (current and message.tool_calls) or signatures:
            return None
        call = message.tool_calls[0]
        own = self._signed_calls.get((call.id, call.name))
        if own and protocol.takes_plain_thinking and message.thinking == self._thinking[own]:
            return None
        return protocol.unsigned.format(id=call.id) if own or self._signs_every_call else None

    def _check_results(self, messages: Sequence[Message]) -> str | None:
        waiting: list[str] = []
        for message in messages:
            if message.role != "tool":
                if waiting:
                    break
                waiting = [call.id for call in message.tool_calls]
            for block in message.content:
                if isinstance(block, ToolResult):
                    if block.call_id not in waiting:
                        return self._protocol.unasked.format(id=block.call_id)
                    waiting.remove(block.call_id)
        return self._protocol.unanswered.format(id=", ".join(waiting)) if waiting else None


def _opens_turn(messages: Sequence[Message], at: int) -> bool:
    """Words that come with tool results do not end the loop."""
    return messages[at].role == "user" and (at == 0 or messages[at - 1].role != "tool")
