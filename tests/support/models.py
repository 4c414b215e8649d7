"""A `ChatModel` with no socket, for tests on the fake clock."""

import asyncio
import time

from seamreach import BlockDelta, BlockEnd, BlockStart, Failure, Finish, Text, Usage


def failing(kind, *, after="", **fields):
    return Failure(kind, fields.pop("message", f"a scripted {kind}"), **fields), after


class FakeModel:
    """Each turn is a text, a list of deltas, `failing(…)` or a number of seconds to hang for. The last one repeats."""

    def __init__(self, *turns, context_tokens=None):
        self.turns, self.requests, self.times = list(turns), [], []
        self.context_tokens = context_tokens
        self.open = 0

    @property
    def waits(self):
        return [later - earlier for earlier, later in zip(self.times, self.times[1:], strict=False)]

    async def stream(self, request):
        self.requests.append(request)
        self.times.append(time.monotonic())
        turn = self.turns.pop(0) if len(self.turns) > 1 else self.turns[0]
        self.open += 1
        try:
            if isinstance(turn, int | float):
                await asyncio.sleep(turn)
                turn = "late"
            failure, text = turn if isinstance(turn, tuple) else (None, turn)
            if text:
                yield BlockStart(0, "text")
                for delta in [text] if isinstance(text, str) else text:
                    yield BlockDelta(0, delta)
                if not failure:
                    yield BlockEnd(0, Text("".join(text)))
            yield Usage(10, 1, cost_usd=0.5)
            yield Finish("error" if failure else "stop", failure=failure)
        finally:
            self.open -= 1
