"""For protocols that number their blocks, but may leave out a block's start or its stop."""

from contextlib import suppress
from typing import Any

import msgspec

from seamreach.llm.chunks import BlockKind
from seamreach.llm.wire.blocks import Block
from seamreach.llm.wire.counts import Counts
from seamreach.llm.wire.decoder import Decoder


class IndexedDecoder(Decoder):
    def begin(self) -> None:
        self.counts = Counts()
        self.open: dict[int, Block] = {}

    def settle(self, index: int, block: Block) -> None:
        """Completes a block that is about to end."""

    def start(self, index: int, kind: BlockKind, call_id: str = "", name: str = "") -> Block:
        self.stop(index)
        block = self.open[index] = self.blocks.new(kind, call_id, name)
        return block

    def stop(self, index: int) -> None:
        if block := self.open.pop(index, None):
            self.settle(index, block)
            self.blocks.end(block)

    def before_finish(self) -> None:
        for index in list(self.open):
            self.stop(index)


def keep_input(block: Block, call: dict[str, Any]) -> None:
    """Puts the streamed arguments of a tool that the provider runs itself into its `call`."""
    with suppress(msgspec.DecodeError):  # cut off by the token limit
        call["input"] = msgspec.json.decode("".join(block.parts) or "{}")
