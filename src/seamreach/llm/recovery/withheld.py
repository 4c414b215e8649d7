"""What `buffered` attempts wrote that the caller never got. The provider bills it all the same."""

from dataclasses import dataclass, field

from seamreach.llm.chunks import Batch, Finish, Usage
from seamreach.llm.stream import Progress


@dataclass(slots=True)
class Withheld:
    model: str
    output: Batch
    usage: Usage | None = None


@dataclass(slots=True)
class RecoveryProgress(Progress):
    withheld: dict[int, Withheld] = field(default_factory=dict)
    """By the attempt's number, from 1."""

    def end(self, chunks: Batch) -> Finish:
        usage = chunks[-2] if len(chunks) > 1 else None
        finish = Progress.end(self, chunks)
        if not finish.failure:
            self.withheld.pop(self.attempts, None)
        elif isinstance(usage, Usage) and self.attempts in self.withheld:
            self.withheld[self.attempts].usage = usage
        return finish
