"""One way to get a request answered. The router lists them, and recovery works down the list."""

from dataclasses import dataclass

from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest
from seamreach.llm.stream import ChatModel


@dataclass(slots=True)
class Option:
    name: str
    """`provider/model`, or the name that a program's own model was registered under."""
    request: ChatRequest
    """As this option would get it, with its route's defaults."""
    answerer: Target | ChatModel

    @property
    def provider(self) -> str:
        return self.name.partition("/")[0]

    @property
    def target(self) -> Target | None:
        return self.answerer if isinstance(self.answerer, Target) else None

    async def context_window(self) -> int | None:
        if self.target is None:
            window: int | None = getattr(self.answerer, "context_tokens", None)
            return window
        await self.target.pricing.load()
        return self.target.pricing.context_window
