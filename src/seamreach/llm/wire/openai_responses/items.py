"""Decides which output item an event is about.

Servers leave out ids or indexes, change an item's id with every event, put all items at index 0, and skip `added`.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass

from seamreach.llm.chunks import BlockKind
from seamreach.llm.wire.blocks import Block, Blocks


@dataclass(slots=True)
class ItemNames:
    """What one event calls an item."""

    kind: BlockKind
    id: str | None = None
    index: int | None = None
    call_id: str | None = None


@dataclass(slots=True, eq=False)
class OutputItem:
    """An item of the answer, with the block that it becomes."""

    block: Block
    names: ItemNames
    """Those that it had on first sight."""
    announced: bool = False
    has_whole_part: bool = False
    """A part's `.done` repeats only that part, so just the first can be compared with the item's text."""
    spare_name: str = ""
    """A call's name and arguments from events that are trusted only where nothing better follows."""
    spare_arguments: str = ""


class Items:
    """The items of one answer, found by whichever names an event gives."""

    def __init__(self, blocks: Blocks) -> None:
        self.all: list[OutputItem] = []
        self._blocks = blocks
        self._known: dict[tuple[BlockKind, str | int | None], OutputItem] = {}
        """By kind, and by id, call id, index, or None for the latest."""

    def growing(self, kind: BlockKind, item_id: str | None, index: int | None) -> Block:
        """The block for a delta."""
        item = self._known.get((kind, item_id or index))
        if item is None or item.block.ended:
            names = ItemNames(kind, item_id, index)
            item = self._unfinished(names) or self._open(names)
        return item.block

    def announce(self, names: ItemNames) -> OutputItem:
        """The item for `added`: a new one, unless its deltas came first."""
        item = self._by_id(names) or self._unfinished(names)
        repeated = item and names.id and (item.names.id, item.names.call_id) == (names.id, names.call_id)
        if item is None or item.block.ended or (item.announced and not repeated):
            item = self._open(names)
        item.announced = True
        return self._remember(item, names)

    def find(self, names: ItemNames) -> OutputItem:
        """The item for an event that repeats or closes it."""
        return self._remember(self._by_id(names) or self._unfinished(names) or self._open(names), names)

    def match(self, snapshot: list[ItemNames]) -> Iterator[OutputItem]:
        """An item for each entry of the final snapshot: by id, or else in order among those of its kind."""
        known = [self._by_id(names) for names in snapshot]
        claimed = set(known)
        unclaimed: dict[BlockKind, deque[OutputItem]] = defaultdict(deque)
        for streamed in self.all:
            if streamed not in claimed:
                unclaimed[streamed.names.kind].append(streamed)
        to_place = Counter(names.kind for names, item in zip(snapshot, known, strict=True) if item is None)
        for position, (names, item) in enumerate(zip(snapshot, known, strict=True)):
            if item is None:
                queue = unclaimed[names.kind]
                # Where the snapshot has more than was streamed, the indexes tell which were left out.
                if queue and (to_place[names.kind] <= len(queue) or (queue[0].names.index or 0) <= position):
                    item = queue.popleft()
                to_place[names.kind] -= 1
            yield item or self._open(names)

    def _by_id(self, names: ItemNames) -> OutputItem | None:
        found = (self._known.get((names.kind, name)) for name in (names.id, names.call_id) if name)
        return next(filter(None, found), None)

    def _unfinished(self, names: ItemNames) -> OutputItem | None:
        item = self._known.get((names.kind, names.index))
        if item is None or item.block.ended:
            return None
        other_call = names.call_id and item.names.call_id and names.call_id != item.names.call_id
        other_id = names.index is None and names.id and item.names.id and names.id != item.names.id
        return None if other_call or other_id else item

    def _open(self, names: ItemNames) -> OutputItem:
        self.all.append(item := OutputItem(self._blocks.new(names.kind), names))
        return self._remember(item, names)

    def _remember(self, item: OutputItem, names: ItemNames) -> OutputItem:
        for name in (names.id or None, names.call_id or None, names.index, None):
            self._known[names.kind, name] = item
        return item
