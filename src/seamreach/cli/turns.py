"""Shows an agent's run as it streams. Only the model's text goes to stdout."""

from rich.live import Live
from rich.text import Text

from seamreach.agent.events import AgentEvent, ApprovalRequired, Compacted, Done, ToolOutcome
from seamreach.cli.answers import AnswerPrinter
from seamreach.cli.terminal import err, harmless, note
from seamreach.llm.chunks import BlockEnd, Finish
from seamreach.llm.messages import ToolCall
from seamreach.llm.partial import PartialCall, PartialCalls

SHOWN_CHARACTERS = 300


class TurnPrinter(AnswerPrinter):
    def __init__(self) -> None:
        super().__init__()
        self.model: str | None = None
        self._calls = PartialCalls()
        self._live: Live | None = None

    def show(self, event: AgentEvent) -> None:
        call = self._calls.feed(event)
        if call and not isinstance(event, BlockEnd):
            self._preview(call)
            return
        self._end_preview()
        match event:
            case BlockEnd(_, ToolCall(_, name, arguments)):
                self._line(f"→ {name} {_brief(arguments)}", "cyan")
            case ToolOutcome():
                self._line(f"← {event.name} {_brief(event.text)}", "red" if event.is_error else "green")
            case ApprovalRequired():
                self._line(f"{event.name} waits for: seamreach pending approve {event.approval_id}", "yellow")
            case Compacted():
                how = "trimmed tool results" if event.method == "trim" else "summarised the earlier messages"
                self._line(f"note: {how}, from about {event.tokens_before:,} tokens to {event.tokens_after:,}", "dim")
            case Finish():
                self.end_line()
                self.model = event.model or self.model
            case Done():
                pass
            case _:
                super().show(event)

    def __exit__(self, *_: object) -> None:
        self._end_preview()
        self.end_line()

    def _line(self, text: str, style: str) -> None:
        self.end_line()
        note(text, style)

    def _preview(self, call: PartialCall) -> None:
        if not err.is_terminal:
            return
        if self._live is None:
            self.end_line()
            self._live = Live(console=err, transient=True, refresh_per_second=12, redirect_stdout=False)
            self._live.start()
        self._live.update(_so_far(call))

    def _end_preview(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None


def _so_far(call: PartialCall) -> Text:
    """The end of each value, which is where it grows. Lists and objects are only counted."""
    values = (
        f"{name}={f'({len(value)} items)' if isinstance(value, list | dict) else str(value)[-60:]}"
        for name, value in call.arguments.items()
    )
    return harmless(f"→ {call.name} {_brief(' '.join(values))}", "cyan")


def _brief(text: str) -> str:
    return " ".join(text[:SHOWN_CHARACTERS].split()) + ("…" if len(text) > SHOWN_CHARACTERS else "")
