"""Makes room in the context window: trims old tool results, then summarises, and last cuts the newest results.

Sizes here are in estimated tokens. The provider's own count says how many of those the window holds.
"""

from collections.abc import AsyncGenerator
from dataclasses import dataclass
from typing import Literal

from seamreach.agent.aborting import AbortSignal
from seamreach.agent.entries import Summarised, Trimmed
from seamreach.agent.events import Compacted
from seamreach.agent.journal import Journal
from seamreach.agent.summaries import LEAST_ROOM, Summariser, summary_tokens
from seamreach.agent.tools import log
from seamreach.agent.view import holds_results, trim_results
from seamreach.llm.chunks import ModelError
from seamreach.llm.estimate import estimate_tokens
from seamreach.llm.messages import Message, ToolResult
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import ChatModel

FULL = 0.8
"""The share of the window at which compaction starts."""
RELIEF = 0.7
"""It aims for this share of what was too much. Each compaction costs the prompt cache, so they should be rare."""
OLD_RESULT_CHARACTERS = 200


@dataclass
class Compactor:
    model: ChatModel
    journal: Journal
    signal: AbortSignal
    context_window: int | None

    async def compact(self, request: ChatRequest, *, overflowed: bool) -> AsyncGenerator[Compacted, None]:
        """Gives nothing if there is no need, or no way. Raises `ModelError` if a summary was needed, and failed."""
        view = self.journal.conversation.view
        window = await self._window(request)
        if window is None and not overflowed:
            return
        tokens = self._tokens(request)
        limit = max(min(window * FULL, window - (request.max_tokens or 0)), window / 4) if window else tokens
        if tokens <= limit and not overflowed:
            return
        size = max(1, estimate_tokens(request))
        scale = tokens / size
        pinned = estimate_tokens(request.replace(messages=[each for each in view.messages if view.is_pinned(each)]))
        if window and pinned * scale > window:
            return  # no compaction could help, so the conversation keeps its detail
        room = min(size, int(limit / scale))
        cause: Literal["window", "overflow"] = "overflow" if overflowed else "window"
        for stage in (self._trim_old, self._summarise, self._cut_newest):
            if size <= room * (1 if stage == self._cut_newest and not overflowed else RELIEF):
                return
            if entry := await stage(request, room=room, pinned=pinned, needed=overflowed):
                await self.journal.record(entry)
                before, size = size, estimate_tokens(request.replace(messages=view.messages))
                yield Compacted(
                    method="trim" if isinstance(entry, Trimmed) else "summary",
                    cause=cause,
                    tokens_before=round(before * scale),
                    tokens_after=round(size * scale),
                )

    async def _window(self, request: ChatRequest) -> int | None:
        if self.context_window is None and (ask := getattr(self.model, "context_window", None)):
            window: int | None = await self.signal.guard(ask(request))
            return window
        return self.context_window

    def _tokens(self, request: ChatRequest) -> int:
        if counted := self.journal.conversation.view.counted:
            return counted[1] + estimate_tokens(request.messages[counted[0] :])
        return estimate_tokens(request)

    async def _trim_old(self, _: ChatRequest, **__: int) -> Trimmed | None:
        messages = self.journal.conversation.view.messages
        old = messages[: _boundaries(messages)[-1]]
        return Trimmed(len(old), OLD_RESULT_CHARACTERS) if trim_results(old, OLD_RESULT_CHARACTERS) != old else None

    async def _summarise(self, request: ChatRequest, *, room: int, pinned: int, needed: bool) -> Summarised | None:
        view = self.journal.conversation.view
        count = _keep_from(view.messages, tokens=(room - pinned) // 4)
        old = [message for message in view.messages[:count] if not view.is_pinned(message)]
        new = [message for message in old if message is not view.summary]
        if not new or (not needed and estimate_tokens(new) <= summary_tokens(room)):
            return None
        summariser = Summariser(self.model, request, self.journal, max(room, LEAST_ROOM))
        try:
            text = await self.signal.guard(summariser.summarise(old))
        except ModelError as error:
            if needed:
                raise
            log.warning("the conversation could not be summarised, and is sent as it is: %s", error)
            return None
        return Summarised(count, text)

    async def _cut_newest(self, request: ChatRequest, *, room: int, **_: int) -> Trimmed | None:
        """Only where the results are what is too large."""
        messages = self.journal.conversation.view.messages
        results = [block for message in messages for block in message.content if isinstance(block, ToolResult)]
        characters = max((len(result.text) for result in results), default=0)
        while (characters := characters * 3 // 4) >= OLD_RESULT_CHARACTERS:
            if estimate_tokens(request.replace(messages=trim_results(messages, characters))) <= room * RELIEF:
                return Trimmed(len(messages), characters)
        least = trim_results(messages, OLD_RESULT_CHARACTERS)
        helps = least != messages and estimate_tokens(request.replace(messages=least)) <= room
        return Trimmed(len(messages), OLD_RESULT_CHARACTERS) if helps else None


def _boundaries(messages: list[Message]) -> list[int]:
    """Where the conversation can be cut without parting a call from its result."""
    places, unanswered = [0], 0
    for place, message in enumerate(messages):
        if holds_results(message):
            unanswered = max(0, unanswered - sum(block.type == "tool_result" for block in message.content))
        elif message.role == "assistant":
            places.append(place)
            unanswered = len(message.tool_calls)
        elif not unanswered:
            places.append(place)
    return places


def _keep_from(messages: list[Message], *, tokens: int) -> int:
    """Where the newest messages that fit in `tokens` begin. The very newest are kept whatever their size."""
    *earlier, start = _boundaries(messages)
    tokens -= estimate_tokens(messages[start:])
    while earlier and (tokens := tokens - estimate_tokens(messages[earlier[-1] : start])) >= 0:
        start = earlier.pop()
    return start
