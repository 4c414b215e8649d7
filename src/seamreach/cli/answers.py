"""Shows a model's answer in a terminal as it arrives."""

from typing import Self

from rich.console import Console

from seamreach.cli.terminal import console, harmless
from seamreach.llm.chunks import BlockDelta, BlockStart, StreamChunk, Usage


class AnswerPrinter:
    """Prints an answer's text to stdout, and its thinking to stderr. Leaving the `with` block ends the last line."""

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
                self._write(delta, is_thinking=self._kinds[index] == "thinking")

    def end_line(self) -> None:
        if self._open_line:
            self._open_line.print()
            self._open_line = None

    def _write(self, delta: str, *, is_thinking: bool) -> None:
        out, err = console(stderr=False), console(stderr=True)
        if is_thinking:
            err.print(harmless(delta, "dim italic"), end="", soft_wrap=True)
            if self._open_line is out:
                return
        else:
            if self._open_line is err:
                self.end_line()
            # Rich would turn tabs into spaces, and an answer is often code.
            print(harmless(delta).plain, end="", flush=True)
        self._open_line = None if delta.endswith("\n") else err if is_thinking else out


def describe_usage(model: str | None, usage: Usage | None) -> str:
    """The model and its usage as one line, which leaves out whatever the provider did not report."""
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
