"""An agent's events as Server-Sent Events, for a browser."""

from collections.abc import AsyncGenerator, AsyncIterable
from typing import Any

from msgspec.structs import asdict, replace

from seamreach.agent.events import AgentEvent, Done
from seamreach.llm.chunks import BlockEnd, Finish
from seamreach.llm.messages import Opaque
from seamreach.llm.serialize import to_json


async def to_sse(events: AsyncIterable[AgentEvent]) -> AsyncGenerator[str, None]:
    """One frame for each event of a run, or chunk of a stream. Closing this closes the source."""
    source = aiter(events)
    try:
        async for event in source:
            yield f"event: {event.type}\ndata: {to_json(_for_a_browser(event))}\n\n"
    finally:
        if close := getattr(source, "aclose", None):
            await close()


def _for_a_browser(event: AgentEvent) -> Any:
    """Leaves out what is for providers alone, and the conversation, which holds more of that."""
    match event:
        case BlockEnd(block=Opaque()):
            return replace(event, block=Opaque({}))
        case Finish() | Done():
            shown = {name: value for name, value in asdict(event).items() if name not in ("replay_state", "messages")}
            return {"type": event.type, **shown}
        case _:
            return event
