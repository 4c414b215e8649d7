"""Parses a JSON object as it arrives, reading each character once, and asks an `Expectation` about each step."""

import json
import re
from dataclasses import dataclass
from typing import Any

import msgspec

from seamreach.llm.partial.expectations import Expectation

MAX_DEPTH = 100
MAX_LITERAL_LENGTH = 1000

_SPACE = re.compile(r"[ \t\r\n]*")
_LITERAL = re.compile(r"[-+.\w]*", re.ASCII)
# Whole characters only: an escape, or a surrogate pair, that a delta cuts in two waits for the next one.
_STRING_RUN = re.compile(
    r'(?:[^"\\\x00-\x1f]+|\\["\\/bfnrt]|\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}'
    r"|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4})*+"
)
_ESCAPE_START = re.compile(r"(?:\\u[dD][89abAB][0-9a-fA-F]{2})?(?:\\(?:u[0-9a-fA-F]{0,3})?)?")
_KINDS = {"{": "object", "[": "array", '"': "string", "t": "boolean", "f": "boolean", "n": "null"}


class Mismatch(ValueError):
    """No continuation can make the text a valid value."""


@dataclass(slots=True)
class _Frame:
    container: Any
    expectation: Expectation
    closer: str
    key: Any = None
    """The name or position of the member being read."""


class PartialParser:
    def __init__(self, expectation: Expectation) -> None:
        self._root: dict[str, Any] = {}
        self._expectation = expectation
        """Of the value being read, or about to be."""
        self._frames: list[_Frame] = []
        self._wants = "root"
        self._unread = ""
        self._pieces: list[str] = []
        self._length = 0

    @property
    def value(self) -> dict[str, Any]:
        if self._wants == "string" and self._pieces:
            self._extend_string()
        return self._root

    def feed(self, delta: str) -> None:
        text, position = self._unread + delta, 0
        while position < len(text):
            reached = self._step(text, position)
            if reached == position:
                break
            position = reached
        self._unread = text[position:]

    def close(self) -> None:
        if self._wants != "nothing":
            raise Mismatch("the arguments end before the JSON is complete")

    def _step(self, text: str, position: int) -> int:
        """Reads what it can from `position`, and returns how far it got."""
        wants, character = self._wants, text[position]
        if wants in ("string", "name"):
            return self._read_string(text, position)
        if character in " \t\r\n":
            return _end(_SPACE, text, position)
        if wants in ("first member", "comma") and character == self._frames[-1].closer:
            frame = self._frames.pop()
            self._finish(frame.container, frame.expectation)
        elif wants == "comma" and character == ",":
            self._wants = "member"
        elif wants == "colon" and character == ":":
            self._wants = "value"
        elif wants.endswith("member") and self._frames[-1].closer == "}" and character == '"':
            self._wants = "name"
        elif wants.endswith("member") and self._frames[-1].closer == "]":
            self._enter(len(self._frames[-1].container))
            return self._start_value(text, position)
        elif wants == "value" or (wants == "root" and character == "{"):
            return self._start_value(text, position)
        else:
            raise self._mismatch(f"the arguments are not a JSON object: {character!r} is out of place")
        return position + 1

    def _enter(self, key: str | int) -> None:
        frame = self._frames[-1]
        frame.key, self._wants = key, "value"
        self._expectation = frame.expectation.member(key)
        if self._expectation.impossible:
            raise self._mismatch("the schema allows nothing here")

    def _start_value(self, text: str, position: int) -> int:
        kind = _KINDS.get(text[position], "number")
        if kind in ("number", "boolean", "null"):
            return self._read_literal(text, position)
        self._expectation = self._expectation.narrowed(kind)
        if self._expectation.impossible:
            raise self._mismatch(f"the schema allows no {kind} here")
        if kind == "string":
            self._wants, self._length = "string", 0
            self._place("")
            return position + 1
        if len(self._frames) == MAX_DEPTH:
            raise Mismatch(f"the arguments nest over {MAX_DEPTH} deep")
        container = self._root if not self._frames else {} if kind == "object" else []
        if self._frames:
            self._place(container)
        self._frames.append(_Frame(container, self._expectation, "}" if kind == "object" else "]"))
        self._wants = "first member"
        return position + 1

    def _read_literal(self, text: str, position: int) -> int:
        end = _end(_LITERAL, text, position)
        if end == len(text) and end - position < MAX_LITERAL_LENGTH:
            return position  # 12 may yet become 123
        try:
            value = msgspec.json.decode(text[position:end])
        except msgspec.DecodeError:
            raise self._mismatch(f"{text[position : max(end, position + 1)][:40]!r} is not a JSON value") from None
        self._place(value)
        self._finish(value, self._expectation)
        return end

    def _read_string(self, text: str, position: int) -> int:
        end = _end(_STRING_RUN, text, position)
        if end > position:
            run = text[position:end]
            self._pieces.append(piece := json.loads(f'"{run}"') if "\\" in run else run)
            if self._wants == "string":
                self._check_string(len(piece))
        if not text.startswith('"', end):
            if not _ESCAPE_START.fullmatch(text, end):
                raise self._mismatch("a string holds a control character or an escape that JSON does not allow")
            return end
        if self._wants == "name":
            name, self._pieces = "".join(self._pieces), []
            self._enter(name)
            self._wants = "colon"
        else:
            self._finish(self._extend_string(), self._expectation)
        return end + 1

    def _check_string(self, added: int) -> None:
        self._length += added
        expectation = self._expectation
        if self._length > expectation.max_length:
            raise self._mismatch(f"it is longer than {expectation.max_length} characters")
        if expectation.choices is not None:
            start = self._extend_string()
            if not any(choice.startswith(start) for choice in expectation.choices):
                raise self._mismatch(f"it is not one of {', '.join(map(json.dumps, expectation.choices))}")

    def _extend_string(self) -> str:
        frame = self._frames[-1]
        # While this is the only reference, CPython grows the string in place, so a reader of every delta pays once.
        text: str = frame.container[frame.key]
        frame.container[frame.key] = None
        text += "".join(self._pieces)
        frame.container[frame.key], self._pieces = text, []
        return text

    def _place(self, value: Any) -> None:
        frame = self._frames[-1]
        if frame.closer == "]":
            frame.container.append(value)
        else:
            frame.container[frame.key] = value

    def _finish(self, value: Any, expectation: Expectation) -> None:
        if problem := expectation.problem_with(value):
            raise self._mismatch(problem)
        self._wants = "comma" if self._frames else "nothing"

    def _mismatch(self, problem: str) -> Mismatch:
        where = ".".join(str(frame.key) for frame in self._frames if frame.key is not None)
        return Mismatch(f"{where}: {problem}" if where else problem)


def _end(pattern: re.Pattern[str], text: str, position: int) -> int:
    match = pattern.match(text, position)
    return match.end() if match else position
