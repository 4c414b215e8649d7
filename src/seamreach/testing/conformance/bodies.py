"""Runs a wire protocol on sample response bodies: whole, byte by byte, cut short, and replaced by nonsense."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from functools import partial

import msgspec

from seamreach.llm.chunks import Batch, BlockEnd, Finish
from seamreach.llm.dialect import Dialect
from seamreach.llm.failures import classify
from seamreach.llm.provider_request import ProviderRequest
from seamreach.llm.request import ChatRequest
from seamreach.llm.wire import WireProtocol
from seamreach.testing.conformance.findings import Findings, sample_request

_MAX_CUTS = 200
_MAX_BYTES = 1 << 30
_FINISHED = ("stop", "tool_calls")
_NONSENSE = (b"", b"<html>Bad Gateway</html>", b"{}", b"data: {}\n\n", b"data: [1]\n\n", b"data: nonsense\n\n")


def check_protocol(
    protocol: WireProtocol,
    *,
    answers: Sequence[bytes],
    failures: Sequence[bytes] = (),
    request: ChatRequest | None = None,
) -> None:
    """Raises `ConformanceError` with all that is wrong.

    `answers` are the bodies of complete answers, and `failures` those that report an error inside a 200.
    """
    if not answers:
        raise ValueError("there is nothing to check. Give `answers` the body of at least one complete answer.")
    trial = _Trial(protocol, request)
    trial.encode()
    for position, body in enumerate(answers):
        trial.answer(f"answers[{position}]", body)
    for position, body in enumerate(failures):
        trial.failure(f"failures[{position}]", body)
    for body in _NONSENSE:
        trial.failure(f"the body {body!r}", body)
    trial.findings.conclude()


class _Trial:
    """One run of `check_protocol`."""

    def __init__(self, protocol: WireProtocol, request: ChatRequest | None) -> None:
        self.findings = Findings()
        self._protocol = protocol
        self._request = request

    def encode(self) -> None:
        prepared = self._prepared()
        before = deepcopy(prepared.request)
        try:
            msgspec.json.encode(self._protocol.encode(prepared))
        except Exception as error:
            self.findings.add("encode", f"it raised {error!r}. Return a body that can be written as JSON.")
        self.findings.check_unchanged("encode", prepared.request, before)

    def answer(self, case: str, body: bytes) -> None:
        if (whole := self._decode(case, [body])) is None:
            return
        chunks, finish = whole
        if finish.failure:
            self.findings.add(case, f"a complete answer ended in an error: {finish.failure.message}")
            return
        bytewise = self._decode(f"{case}, byte by byte", (body[at : at + 1] for at in range(len(body))))
        if bytewise and _gist(*bytewise) != _gist(chunks, finish):
            self.findings.add(case, "the answer depends on how the bytes are split. Keep what is partial for later.")
        for size in range(0, len(body), len(body) // _MAX_CUTS + 1):
            where = f"{case}, cut at byte {size}"
            cut = self._decode(where, [body[:size]])
            if cut and cut[1].reason in _FINISHED and _gist(*cut) != _gist(chunks, finish):
                fix = "Call report_reason only on the provider's own word that the answer is complete."
                self.findings.add(where, f"an unfinished answer looked finished. {fix}")

    def failure(self, case: str, body: bytes) -> None:
        if (read := self._decode(case, [body])) and read[1].reason in _FINISHED:
            self.findings.add(case, "a failure looked like an answer. Raise self.error(event) for an error event.")

    def _decode(self, case: str, pieces: Iterable[bytes]) -> tuple[Batch, Finish] | None:
        try:
            decoder = self._protocol.decoder(
                self._prepared(),
                partial(classify, status=200, headers={}, vendor=None),
                max_event_bytes=_MAX_BYTES,
                max_response_bytes=_MAX_BYTES,
            )
            chunks = [chunk for piece in pieces for chunk in decoder.feed(piece)] + decoder.end()
        except Exception as error:
            fix = "Raise ValueError for what is malformed, and self.error(event) for a reported failure."
            self.findings.add(case, f"the decoder raised {error!r}. {fix}")
            return None
        finish = self.findings.check_stream(case, chunks)
        return (chunks, finish) if finish else None

    def _prepared(self) -> ProviderRequest:
        return ProviderRequest(sample_request(self._request), "model", Dialect(), "conformance")


def _gist(chunks: Batch, finish: Finish) -> object:
    """Without call ids, which a decoder may have to invent."""
    blocks = [chunk.block for chunk in chunks if isinstance(chunk, BlockEnd)]
    return finish.reason, [msgspec.structs.asdict(block) | {"id": None} for block in blocks]
