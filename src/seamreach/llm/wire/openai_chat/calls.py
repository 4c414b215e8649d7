"""Decides which tool call each streamed fragment belongs to.

Neither the index nor the id can be trusted alone. Servers put every call at index 0, leave the index out,
move it in mid-call, mint an id for each fragment, give two calls one id, and repeat the name or send it late.
"""

from dataclasses import dataclass

import msgspec

from seamreach.llm.wire.blocks import Block, Blocks


@dataclass(slots=True)
class _Call:
    block: Block
    id: str = ""
    """The id and name as the provider sent them. The block's may have been changed."""
    name: str = ""
    checked_size: int = 0
    size: int = 0


class Calls:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._all: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._by_id: dict[str, _Call] = {}

    def add(self, index: int | None, call_id: str, name: str, arguments: str) -> Block:
        call = self._continued(index, call_id, name, arguments)
        if call is None:
            self._blocks.end_run()
            self._all.append(call := _Call(self._blocks.new("tool_call")))
        self._by_index[index] = self._by_index[None] = call
        if call_id and not call.id:
            call.id, self._by_id[call_id] = call_id, call
        if name and not call.name:
            call.name = call.block.name = name
            call.block.id = call.id
            self._blocks.start(call.block)
        call.size += len(arguments)
        self._blocks.add(call.block, arguments)
        return call.block

    def all_complete(self) -> bool:
        return all(call.name and _is_complete(call) for call in self._all)

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> _Call | None:
        here, same_id = self._by_index.get(index), self._by_id.get(call_id)
        if not name:
            if here and (here.id == call_id or not same_id):
                return here
            return same_id or (None if call_id else self._by_index.get(None))
        if here is None:
            unfinished = same_id and same_id.name == name and same_id.size and not _is_complete(same_id)
            return same_id if same_id and (unfinished or not same_id.name) else None
        if not here.name:
            return here
        call = here if not call_id or not here.id or call_id == here.id else same_id
        if call is None or call.name != name:
            return None
        return None if arguments.lstrip().startswith("{") and _has_just_completed(call) else call


def _has_just_completed(call: _Call) -> bool:
    # Parsing at every fragment would be quadratic, so the arguments must have doubled since the last try.
    parts = call.block.parts
    if not parts or not parts[-1].rstrip().endswith("}") or call.size < 2 * call.checked_size:
        return False
    call.checked_size = call.size
    return _is_complete(call)


def _is_complete(call: _Call) -> bool:
    try:
        msgspec.json.decode("".join(call.block.parts), type=msgspec.Raw)
    except msgspec.DecodeError:
        return False
    return True
