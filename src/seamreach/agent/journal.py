"""Keeps a conversation and its stored log in step: nothing counts as having happened until the store has it."""

import asyncio

import msgspec

from seamreach.agent.conversation import Conversation
from seamreach.agent.entries import Entry, Header
from seamreach.agent.sessions.interface import VERSION, SessionError, SessionStore, damaged, refuse_newer


class Journal:
    """With no store, the conversation lives in memory alone."""

    def __init__(self, store: SessionStore | None, session: str) -> None:
        self.conversation = Conversation()
        self.session = session
        self._store = store
        self._position = 0
        self._writing = asyncio.Lock()

    async def load(self) -> None:
        stored = await self._store.load(self.session) if self._store is not None else []
        name = f'the session "{self.session}"'
        if stored:
            refuse_newer(stored[0], name)
        try:
            # One conversion, as working out the types takes longer than reading an entry.
            log = msgspec.convert(stored, list[Entry])
        except msgspec.ValidationError as error:
            raise damaged(name, error) from None
        if log and not isinstance(log[0], Header):
            raise damaged(name, "its first entry is missing")
        for position, entry in enumerate(log):
            try:
                self.conversation.apply(entry)
            except KeyError:
                raise damaged(name, f"entry {position} follows a result that answers no call") from None
        self._position = len(log)

    async def record(self, entry: Entry) -> None:
        if self._store is not None:
            async with self._writing:
                writing = asyncio.ensure_future(self._append(self._store, entry))
                try:
                    await asyncio.shield(writing)
                except asyncio.CancelledError:
                    # A write that landed after its run had gone would be in the way of the next run.
                    await asyncio.gather(writing, return_exceptions=True)
                    raise
        self.conversation.apply(entry)

    async def _append(self, store: SessionStore, entry: Entry) -> None:
        batch = [entry] if self._position else [Header(VERSION, self.session), entry]
        try:
            plain = msgspec.json.decode(msgspec.json.encode(batch))
        except UnicodeError as error:
            raise SessionError(f"a message or a session's name is not valid Unicode: {error}.") from None
        await store.append(self.session, plain, expected_position=self._position)
        self._position += len(batch)
