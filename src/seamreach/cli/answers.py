"""Shows a model's answer in a terminal as it arrives."""

from typing import Self

from rich.console import Console

from seamreach.cli.terminal import err, harmless, out
from seamreach.llm.chunks import BlockDelta, BlockStart, StreamChunk, Usage


class AnswerPrinter:
    """Text goes to stdout, and thinking to stderr. Leaving the `with` block ends the last line."""

    def __init__(self) -> None:
        self._kinds: dict[int, str] = {}
        self._open_line: Console | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.end_line()

    def show(self, chunk: StreamChunk) -> None:
        match chunk:
            case BlockStart(index, kind):
                self._kinds[index] = kind
            case BlockDelta(index, delta) if delta and self._kinds[index] in ("text", "thinking"):
                self._write(out if self._kinds[index] == "text" else err, delta)

    def end_line(self) -> None:
        if self._open_line:
            self._open_line.print()
            self._open_line = None

    def _write(self, console: Console, delta: str) -> None:
        if self._open_line is err and console is out:
            self.end_line()
        if console is out:
            # Rich would turn tabs into spaces, and an answer is often code.
            print(harmless(delta).plain, end="", flush=True)
        else:
            err.print(harmless(delta, "dim italic"), end="", soft_wrap=True)
        if console is out or self._open_line is not out:
            self._open_line = None if delta.endswith("\n") else console


def describe_usage(model: str | None, usage: Usage | None) -> str:
    """One line, which leaves out whatever the provider did not report."""
    usage = usage or Usage()
    parts = [model] if model else []
    if usage.input_tokens is not None:
        cached = f" ({usage.cache_read_tokens:,} cached)" if usage.cache_read_tokens else ""
        parts.append(f"{usage.input_tokens:,} tokens in{cached}")
    if usage.output_tokens is not None:
        reasoning = f" ({usage.reasoning_tokens:,} reasoning)" if usage.reasoning_tokens else ""
        parts.append(f"{usage.output_tokens:,} out{reasoning}")
    if usage.cost_usd is not None:
        parts.append(f"${usage.cost_usd:.6f}")
    return " · ".join(parts)
