"""Server-sent events: bytes in, each event's data out, however the reads fall.

This works on bytes throughout. Text methods would also break lines at U+2028, which is legal inside JSON.
"""

_BOM = b"\xef\xbb\xbf"
_OTHER_FIELDS = (b"", b"event", b"id", b"retry")  # the empty name is a comment
_HEARTBEATS = (b"ping", b"keepalive", b"keep-alive", b"heartbeat")  # their data need not be JSON
_SPECIAL_HEADS = frozenset(b"event: %s\n" % name for name in (b"error", *_HEARTBEATS))


class ErrorEvent(bytes):
    """The data of an event named `error`."""


class NamedEvent(bytes):
    """The data of an event that has a name, for a reader that asked for names."""

    name: str


class Stray(bytes):
    """Lines that are not SSE: a whole JSON answer, a bare error or a web page."""


class SseFramer:
    """Splits one stream of bytes into the data of its events. `buffered` counts the bytes of an unfinished one."""

    def __init__(self, *, keeps_names: bool = False) -> None:
        self._keeps_names = keeps_names
        self._tail = bytearray()
        self._at_start = True
        self._after_cr = False
        self.buffered = 0

    def feed(self, data: bytes) -> list[bytes]:
        if self._after_cr or 13 in data:
            data = self._with_line_feeds(data)
        if tail := self._tail:
            # Only new bytes are searched, so an event costs the same in one read or in a million.
            complete = b"\n\n" in data or (data[:1] == b"\n" and tail[-1:] == b"\n")
            tail += data
            if not complete:
                self.buffered = len(tail)
                return []
            data = bytes(tail)
            tail.clear()
        whole, blank_line, rest = data.rpartition(b"\n\n")
        tail += rest
        self.buffered = len(rest)
        if not blank_line:
            return []
        if self._at_start:
            self._at_start = False
            whole = whole.removeprefix(_BOM)
        if whole[:6] == b"data: ":
            payloads = whole[6:].split(b"\n\ndata: ")
            for payload in payloads:
                if 10 in payload or not payload:
                    break
            else:
                return payloads  # each event is one line of data, as most providers write them
        payloads, keeps_names = [], self._keeps_names
        for event in whole.split(b"\n\n"):
            head, _, payload = event.partition(b"data: ")
            if payload and 10 not in payload and (not head or (not keeps_names and _is_plain_name(head))):
                payloads.append(payload)
            else:
                payloads += _parse(event, keeps_names)
        return payloads

    def end(self) -> list[bytes]:
        """The last event, if no blank line followed it. It may have been cut short."""
        rest = bytes(self._tail)
        if self._at_start:
            rest = b"" if _BOM.startswith(rest) else rest.removeprefix(_BOM)
        whole_lines, _, last_line = rest.rpartition(b"\n")
        cut_in_a_name = any(name.startswith(last_line) for name in (b"data", *_OTHER_FIELDS))
        return _parse(whole_lines if cut_in_a_name else rest, self._keeps_names)

    def _with_line_feeds(self, data: bytes) -> bytes:
        if not data:
            return data
        rest = data.removeprefix(b"\n") if self._after_cr else data
        self._after_cr = data.endswith(b"\r")
        return rest.replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _is_plain_name(head: bytes) -> bool:
    return head.find(10) == len(head) - 1 and head[:7] == b"event: " and head not in _SPECIAL_HEADS


def _parse(event: bytes, keeps_names: bool) -> list[bytes]:
    data, stray, event_name = [], [], b""
    for line in event.split(b"\n"):
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value.removeprefix(b" "))
        elif name == b"event":
            event_name = value.strip()
        elif name == b"error":  # llama.cpp has written this field in place of `data`
            return [ErrorEvent(value)]
        elif name not in _OTHER_FIELDS:
            stray.append(line)
    payloads: list[bytes] = [Stray(b"\n".join([*stray, b""]))] if stray else []
    payload = b"\n".join(data)
    # OpenAI's keep-alive is an event of its protocol, which a relay passes on.
    if payload.strip() and (event_name not in _HEARTBEATS or payload.startswith(b'{"type":"keepalive"')):
        if event_name == b"error":
            payload = ErrorEvent(payload)
        elif keeps_names and event_name not in (b"", b"message"):  # An event with no name is a `message`.
            payload = NamedEvent(payload)
            payload.name = event_name.decode(errors="replace")
        payloads.append(payload)
    return payloads
