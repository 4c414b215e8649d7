"""Saves the replay state of a call's answer, and restores the state of the earlier answers in its request.

State is saved in two places. Tokens in the signatures of thinking blocks never expire. The store holds all of an
answer's state for a few hours, for what follows the last thinking block and for clients that return no signatures.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

import msgspec

from seamreach.core.store import StoreError
from seamreach.governance.access.callers import Caller
from seamreach.llm.chunks import Batch, BlockEnd, Finish
from seamreach.llm.messages import ContentBlock, Message, Opaque, ReplayState, Thinking
from seamreach.llm.request import ChatRequest
from seamreach.runtime.metering.chat import ChatCall
from seamreach.runtime.reasoning import ReplayStore
from seamreach.server.models.reasoning.tokens import PREFIX, ReplayRecord, TokenCipher, signature_in

MAX_SIGNED_BLOCKS = 1000
"""Making a token reads all the blocks before it, so the state of later blocks is kept in the store alone."""

# A call id that is unique. Some providers number their calls from 0 in every conversation instead.
_RANDOM_ID = re.compile(r"(?!.*[:_.-]\d{1,6}$).{16,}")
_encode = msgspec.json.Encoder().encode
_logger = logging.getLogger("seamreach.server")


class ReplayCodec:
    """Restores and saves the replay state of one model call, for one caller."""

    __slots__ = ("_blocks", "_owner", "_request", "_signed", "_store", "signatures")

    def __init__(self, store: ReplayStore, caller: Caller, request: ChatRequest) -> None:
        self._store = store
        self._owner = f"{len(caller.tenant)}:{caller.tenant}/{caller.name}"
        self._request = request
        self._blocks: dict[int, ContentBlock] = {}
        self._signed = 0
        self.signatures: dict[int, str] = {}
        """The signature that the client gets for each thinking block, by the block's index."""

    async def restored(self) -> ChatRequest:
        """The request, with this caller's own state on its answers. Any other state is left for fitting to drop."""
        messages = self._request.messages
        if len(messages) < 2:
            return self._request
        records = await self._stored_records(messages) if await self._store.has_any(self._owner) else {}
        if signed := [at for at, message in enumerate(messages) if message.replay_state and at not in records]:
            cipher = await self._cipher()
            records |= {at: record for at in signed if (record := cipher.decrypt(_signatures(messages[at])))}
        if not records:
            return self._request
        history = [records[at].restore(message) if at in records else message for at, message in enumerate(messages)]
        return self._request.replace(messages=history)

    async def sign(self, batch: Batch, call: ChatCall) -> None:
        """Makes a signature for each thinking block that ends in `batch`."""
        for chunk in batch:
            if type(chunk) is BlockEnd:
                self._blocks[chunk.index] = chunk.block
                if type(chunk.block) is Thinking:
                    is_signed = chunk.index < MAX_SIGNED_BLOCKS
                    state = _state_so_far(batch, call) if is_signed else None
                    self.signatures[chunk.index] = await self._token(chunk.index, state) if state else PREFIX

    async def save(self, call: ChatCall) -> None:
        """Stores a finished answer's state. A failure is only logged, so that the client still gets the answer."""
        if call.stream is None or (answer := call.stream.reply.message).replay_state is None:
            return
        *_, (_, name) = self._names([*self._request.messages, answer])
        try:
            token = (await self._cipher(name)).encrypt(ReplayRecord.of(answer.content, answer.replay_state))
            await self._store.put(self._owner, _digest(name), token)
        except StoreError as error:
            _logger.error("an answer's reasoning could not be kept for its next turn: %s", error)

    async def _token(self, index: int, state: ReplayState) -> str:
        """A token for the blocks since the last one. Clients need some signature, so the fallback is the prefix."""
        blocks = [self._blocks[at] for at in range(index + 1) if at in self._blocks]
        if len(blocks) <= index or index < self._signed:
            return PREFIX
        try:
            token = (await self._cipher()).encrypt(ReplayRecord.of(blocks, state, self._signed))
        except StoreError:
            return PREFIX
        self._signed = index + 1
        return token

    async def _stored_records(self, messages: Sequence[Message]) -> dict[int, ReplayRecord]:
        names = {at: (name, _digest(name)) for at, name in self._names(messages)}
        found = await self._store.get([digest for _, digest in names.values()])
        return {
            at: record
            for at, (name, digest) in names.items()
            if digest in found and (record := (await self._cipher(name)).decrypt([found[digest]]))
        }

    def _names(self, messages: Sequence[Message]) -> Iterator[tuple[int, bytes]]:
        """Names each answer by its first call's id or, without a random one, by the conversation up to its end."""
        owner = _encode(self._owner)
        conversation = sha256(owner + _encode(self._request.user))
        for at, message in enumerate(messages):
            if message.role == "system":
                continue
            calls = [call.id for call in message.tool_calls] or _other_calls(message)
            conversation.update(_encode([message.role, message.text.strip(), calls]))
            if message.role == "assistant":
                by_call = calls and _RANDOM_ID.fullmatch(calls[0])
                yield at, (sha256(owner + _encode(calls[0])) if by_call else conversation).digest()

    async def _cipher(self, name: bytes = b"") -> TokenCipher:
        """An answer's `name` is never stored, so its row can be read only by someone who has its conversation."""
        return TokenCipher(await self._store.secret(), _encode(self._owner) + name)


def _state_so_far(batch: Batch, call: ChatCall) -> ReplayState | None:
    if type(last := batch[-1]) is Finish:
        return last.replay_state
    return call.progress.replay_state


def _digest(name: bytes) -> str:
    return sha256(name).hexdigest()[:32]


def _other_calls(message: Message) -> list[str]:
    """The ids of the calls that are not to functions, such as `apply_patch`."""
    ids = (block.data.get("call_id") for block in message.content if isinstance(block, Opaque))
    return [call_id for call_id in ids if isinstance(call_id, str)]


def _signatures(message: Message) -> list[str]:
    return [token for _, state in message.with_states() if (token := signature_in(state))]
