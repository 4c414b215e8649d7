"""Relays a generateContent answer. Each of its events is a whole document, so none needs mending."""

from itertools import groupby
from typing import ClassVar

from seamreach.core import exact_json
from seamreach.llm.chunks import FailureKind, FinishReason, ModelError
from seamreach.llm.wire.decoder import CUT
from seamreach.llm.wire.gemini.response import GeminiDecoder, GeminiEvent
from seamreach.llm.wire.relay import Json, Relay

_LISTED = ("groundingChunks", "groundingSupports", "chosenCandidates", "topCandidates", "citationSources")


class GeminiRelay(Relay, GeminiDecoder):
    """Keeps every event. The decoder reads the first candidate, and this sees that the others finish too."""

    # A malformed call is an answer that Google's clients know, and they decide whether to ask again.
    FAILED_REASONS: ClassVar[dict[str, FailureKind]] = {
        reason: kind for reason, kind in GeminiDecoder.FAILED_REASONS.items() if kind != "server"
    }

    def begin(self) -> None:
        super().begin()
        self._is_finished: dict[int, bool] = {}
        self._is_whole = False

    def read_event(self, payload: bytes) -> GeminiEvent:
        event = super().read_event(payload)
        if self.original.choices > 1:
            for candidate in exact_json.decode(payload).get("candidates") or ():
                index, self.has_output = candidate.get("index") or 0, True
                self._is_finished[index] = self._is_finished.get(index) or bool(candidate.get("finishReason"))
        self.keep(payload if event.candidates else self.without_secrets(payload))
        return event

    def read_whole(self, body: bytes) -> None:
        self._is_whole = True
        if body[:1] != b"[":
            super().read_whole(body)
            return
        for event in exact_json.decode(body):
            self.read_event(exact_json.encode(event))

    def reason(self) -> FinishReason | None:
        """A reason that we do not know reaches the client as it is, and is recorded as unfinished."""
        return super().reason() or ("pause" if self.raw_reason not in (None, *self.FAILED_REASONS) else None)

    def before_finish(self) -> None:
        # A stream has no closing event, so a candidate that never began may have been cut off.
        is_short = not self._is_whole and 0 < len(self._is_finished) < self.original.choices
        if is_short or not all(self._is_finished.values()):
            raise ModelError(CUT)
        super().before_finish()

    def close_events(self) -> None:
        """The stream has no closing event."""

    def events_of(self, document: Json) -> list[Json]:
        return [document]

    def document_of(self, events: list[Json]) -> Json:
        document, candidates, parts = Json(), dict[int, Json](), dict[int, list[Json]]()
        for event in events:
            for candidate in event.pop("candidates", None) or ():
                index = candidate.get("index") or 0
                parts.setdefault(index, []).extend((candidate.get("content") or {}).pop("parts", None) or ())
                _add(candidates.setdefault(index, {}), candidate)
            document |= event
        for index, candidate in candidates.items():
            if parts[index]:
                candidate["content"]["parts"] = _joined(parts[index])
        return document | {"candidates": [candidates[index] for index in sorted(candidates)]}


def _add(whole: Json, later: Json) -> None:
    for name, value in later.items():
        if isinstance(value, dict) and isinstance(whole.get(name), dict):
            _add(whole[name], value)
        elif name in _LISTED and whole.get(name):
            whole[name] += value or ()
        elif value is not None:
            whole[name] = value


def _joined(parts: list[Json]) -> list[Json]:
    """The parts with each run of plain text, or of thought, as one. A signed part stays on its own."""
    joined: list[Json] = []
    for thought, run in groupby(parts, _plain_kind):
        if thought is None:
            joined += run
        elif text := "".join([part["text"] for part in run]):
            joined.append({"text": text, "thought": True} if thought else {"text": text})
    return joined


def _plain_kind(part: Json) -> bool | None:
    """Whether a part that is only text is a thought. None for any other part."""
    is_plain = isinstance(part.get("text"), str) and part.keys() <= {"text", "thought"}
    return bool(part.get("thought")) if is_plain else None
