"""Carries one call's replay state: back into the request's history, and out of its answer.

It goes two ways. Sealed tokens ride in the signatures of thinking blocks, and never expire. The shelf holds the
whole of it for a few hours, for what comes after the last thinking block and for clients that return no signatures.
"""

import logging
import re
from collections.abc import Iterator, Sequence
from hashlib import sha256

import msgspec

from seamreach.core.store import StoreError
from seamreach.governance.access.callers import Caller
from seamreach.llm.chunks import Batch, BlockEnd, Finish
from seamreach.llm.messages import ContentBlock, Message, ReplayState, Thinking
from seamreach.llm.request import ChatRequest
from seamreach.runtime.metering.meter import MeteredCall
from seamreach.server.models.reasoning.capsule import Capsule, joined
from seamreach.server.models.reasoning.seal import PREFIX, Seal
from seamreach.server.models.reasoning.shelf import Shelf

MAX_SIGNED_BLOCKS = 1000
"""Each token looks at all the blocks before it. Later ones are left to the shelf."""

# Some providers count their calls from 0 in every conversation.
_RANDOM_ID = re.compile(r"(?!.*[:_.-]\d{1,6}$).{16,}")
_TOKEN_FIELDS = ("signature", "encrypted_content")
_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(Capsule).decode
_logger = logging.getLogger("seamreach.server")


class Carrier:
    __slots__ = ("_blocks", "_owner", "_request", "_shelf", "_signed", "signatures")

    def __init__(self, shelf: Shelf, caller: Caller, request: ChatRequest) -> None:
        self._shelf = shelf
        self._owner = f"{len(caller.tenant)}:{caller.tenant}/{caller.name}"
        self._request = request
        self._blocks: dict[int, ContentBlock] = {}
        self._signed = 0
        self.signatures: dict[int, str] = {}
        """For the encoder, by block."""

    async def restored(self) -> ChatRequest:
        """The request, with this caller's own state on its answers. Any other state is left for fitting to drop."""
        messages = self._request.messages
        if len(messages) < 2:
            return self._request
        capsules = await self._from_shelf(messages) if await self._shelf.has_any(self._owner) else {}
        if signed := [at for at, message in enumerate(messages) if message.replay_state and at not in capsules]:
            seal = await self._seal()
            for at in signed:
                opened = filter(None, map(seal.open, _tokens(messages[at])))
                if capsule := joined([_decode(content) for content in opened]):
                    capsules[at] = capsule
        if not capsules:
            return self._request
        history = [capsules[at].restore(message) if at in capsules else message for at, message in enumerate(messages)]
        return self._request.replace(messages=history)

    async def sign(self, batch: Batch, call: MeteredCall) -> None:
        """Makes a signature for each thinking block that ends in `batch`."""
        for chunk in batch:
            if type(chunk) is BlockEnd:
                self._blocks[chunk.index] = chunk.block
                if type(chunk.block) is Thinking:
                    is_carried = chunk.index < MAX_SIGNED_BLOCKS
                    state = _state_so_far(batch, call) if is_carried else None
                    self.signatures[chunk.index] = await self._token(chunk.index, state) if state else PREFIX

    async def keep(self, call: MeteredCall) -> None:
        """Shelves a finished answer's state. If the store fails, the answer is still worth more than its state."""
        if call.stream is None or (answer := call.stream.reply.message).replay_state is None:
            return
        *_, (_, name) = self._names([*self._request.messages, answer])
        try:
            sealed = (await self._seal(name)).close(_encode(Capsule.of(answer.content, answer.replay_state)))
            await self._shelf.put(self._owner, _digest(name), sealed)
        except StoreError as error:
            _logger.error("an answer's reasoning could not be kept for its next turn: %s", error)

    async def _token(self, index: int, state: ReplayState) -> str:
        """Covers the blocks since the last token. With nothing to carry it is bare, as clients want a signature."""
        blocks = [self._blocks[at] for at in range(index + 1) if at in self._blocks]
        if len(blocks) <= index or index < self._signed:
            return PREFIX
        try:
            token = (await self._seal()).close(_encode(Capsule.of(blocks, state, self._signed)))
        except StoreError:
            return PREFIX
        self._signed = index + 1
        return token

    async def _from_shelf(self, messages: Sequence[Message]) -> dict[int, Capsule]:
        names = {at: (name, _digest(name)) for at, name in self._names(messages)}
        found = await self._shelf.get([digest for _, digest in names.values()])
        return {
            at: _decode(content)
            for at, (name, digest) in names.items()
            if digest in found and (content := (await self._seal(name)).open(found[digest]))
        }

    def _names(self, messages: Sequence[Message]) -> Iterator[tuple[int, bytes]]:
        """Names each answer by its first call's id or, without a random one, by the conversation up to its end."""
        owner = _encode(self._owner)
        conversation = sha256(owner + _encode(self._request.user))
        for at, message in enumerate(messages):
            if message.role == "system":
                continue
            calls = [call.id for call in message.tool_calls]
            conversation.update(_encode([message.role, message.text.strip(), calls]))
            if message.role == "assistant":
                by_call = calls and _RANDOM_ID.fullmatch(calls[0])
                yield at, (sha256(owner + _encode(calls[0])) if by_call else conversation).digest()

    async def _seal(self, name: bytes = b"") -> Seal:
        """With a `name`, which is never stored, an entry opens only for someone who has its conversation."""
        return Seal(await self._shelf.secret(), _encode(self._owner) + name)


def _state_so_far(batch: Batch, call: MeteredCall) -> ReplayState | None:
    if type(last := batch[-1]) is Finish:
        return last.replay_state
    decoder = call.progress.innermost.decoder
    return decoder.replay_state() if decoder else None


def _digest(name: bytes) -> str:
    return sha256(name).hexdigest()[:32]


def _tokens(message: Message) -> list[str]:
    states = (state.get(field) for _, state in message.with_states() for field in _TOKEN_FIELDS)
    return [token for token in states if isinstance(token, str) and token.startswith(PREFIX)]
