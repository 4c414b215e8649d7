"""Reads the token counts that a provider reports into a `Usage`."""

from collections.abc import Mapping
from typing import Any

from seamreach.llm.chunks import Usage

MAX_COUNTS = 1000


class Counts:
    """Token counts by dotted name. Providers repeat running totals, so the last value of each wins."""

    def __init__(self, report: Mapping[str, Any] | None = None) -> None:
        self._reports: dict[str, int] = {}
        if report:
            self.update(report)

    def update(self, report: Mapping[str, Any], prefix: str = "") -> None:
        reports = self._reports
        for name, value in report.items():
            if type(value) is int or type(value) is float:
                if 0 <= value < 1e15:
                    reports[prefix + name] = int(value)
            elif type(value) is dict and not prefix:
                self.update(value, f"{name}.")
        if len(reports) > MAX_COUNTS:
            raise OverflowError(f"its usage has more than {MAX_COUNTS:,} counts")

    def first(self, *names: str) -> int | None:
        """The first of these that is above zero, or else zero if any was reported."""
        found = None
        for name in names:
            if found := self._reports.get(name, found):
                break
        return found

    def total(self, *names: str) -> int | None:
        reported = [self._reports[name] for name in names if name in self._reports]
        return sum(reported) if reported else None


def reported(usage: Usage) -> Usage | None:
    return None if usage.input_tokens is None and usage.output_tokens is None else usage
