"""Joins the fragments of `reasoning_details`, since a signature covers its detail's whole text."""

from typing import Any

from seamreach.llm.wire.blocks import MAX_BLOCKS

_TEXT_KEYS = ("text", "summary")


class ReasoningDetails:
    def __init__(self) -> None:
        self._details: list[tuple[dict[str, Any], dict[str, list[str]]]] = []

    def add(self, fragment: dict[str, Any]) -> str:
        """Returns the fragment's readable text."""
        if not self._continues(fragment):
            if len(self._details) >= MAX_BLOCKS:
                raise OverflowError(f"it has more than {MAX_BLOCKS:,} reasoning details")
            self._details.append(({}, {}))
        fields, texts = self._details[-1]
        readable = ""
        for name, value in fragment.items():
            if name in _TEXT_KEYS and isinstance(value, str):
                texts.setdefault(name, []).append(value)
                readable += value
            elif value or name not in fields:
                fields[name] = value
        return readable

    def whole(self) -> list[dict[str, Any]]:
        return [fields | {name: "".join(parts) for name, parts in texts.items()} for fields, texts in self._details]

    def _continues(self, fragment: dict[str, Any]) -> bool:
        if not self._details or "data" in fragment:
            return False
        last = self._details[-1][0]
        return not last.get("signature") and all(last.get(key) == fragment.get(key) for key in ("type", "index"))
