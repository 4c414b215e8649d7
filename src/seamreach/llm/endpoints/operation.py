"""Any endpoint as a model operation: one attempt relays the client's request, and then the provider's answer."""

import asyncio
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from time import monotonic
from typing import Any

import msgspec

from seamreach.core import exact_json
from seamreach.core.errors import SeamreachError
from seamreach.core.net import Response, Transport
from seamreach.llm.adapter import ABOUT_THE_REQUEST, HttpAdapter, post, secret_headers
from seamreach.llm.chunks import Failure, Finish, FinishReason, ModelError, Usage
from seamreach.llm.endpoints import embeddings
from seamreach.llm.endpoints.answers import EVENT_STREAM, EventRelay, Reader, is_plain, too_long
from seamreach.llm.endpoints.embedding_forms import lengths_asked, shapes_vectors, with_defaults
from seamreach.llm.endpoints.request import EndpointAnswer, EndpointRequest, Meter, read_fields
from seamreach.llm.endpoints.table import COMPLETIONS, EMBEDDINGS, RERANK, SPEECH
from seamreach.llm.endpoints.uploads import FormBody
from seamreach.llm.operation import Affinity, Candidate, Operation
from seamreach.llm.outbound import extra_for, scoped
from seamreach.llm.progress import Attempt, Progress
from seamreach.llm.providers import Provider, Target
from seamreach.llm.relay.request import merged
from seamreach.llm.request import Json

PARTS_AT_ONCE = 8
"""How many parts of a split batch are with the provider at one time."""

Output = AsyncGenerator[list[bytes | Usage | Finish], None]

_OPENAI_PROTOCOLS = ("openai-chat", "openai-responses")
_UNREADABLE = (SeamreachError, msgspec.DecodeError, UnicodeError, RecursionError)


class Endpoints(Operation[EndpointRequest, bytes]):
    """Sends a request to the endpoint that it names, and gives the bytes of the answer."""

    name = "endpoint"
    fills_window = False

    def __init__(self, transport: Transport, providers: Mapping[str, Provider]) -> None:
        self._adapter = HttpAdapter(transport)
        self._providers = providers

    def estimate(self, request: EndpointRequest) -> Usage:
        return Usage(int(request.expected["input_tokens"]), int(request.expected.get("output_tokens", 0)))

    def cost_usd(self, target: Target, request: EndpointRequest, tokens: Usage) -> float | None:
        return target.pricing.cost_of(Meter(request, target.pricing).units()[0])

    async def attempt(self, candidate: Candidate[EndpointRequest], deadline: float, progress: Progress) -> Output:
        request, target = candidate.request, candidate.target
        request.answer.error = None
        if target is None:
            failure = Failure("invalid_request", f"{candidate.name} is a program's own model, which serves only chat.")
            yield [Finish("error", failure=failure)]
            return
        attempt = _Attempt(self._adapter, request, target, deadline - monotonic())
        progress.attempt = Attempt(target.name, target.protocol.name, request.notices)
        try:
            await target.pricing.load()
            async with aclosing(attempt.run()) as pieces:
                async for piece in pieces:
                    yield [piece]
        except ModelError as error:
            from seamreach.llm.failures import explained

            failure = explained(error.failure, target, request.api_key)
            yield [*attempt.last, Finish("error", model=target.name, notices=attempt.notices, failure=failure)]
        else:
            usage = request.answer.total()[0] or Usage()
            reason: FinishReason = "length" if request.answer.meters[-1].met_limit else "stop"
            yield [*attempt.last, usage, Finish(reason, model=target.name, notices=attempt.notices)]

    def with_defaults(self, request: EndpointRequest, defaults: Mapping[str, Any]) -> EndpointRequest:
        names = request.endpoint.defaults
        if unset := {name: defaults[name] for name in names if name in defaults and not request.has(name)}:
            request = request.with_fields(unset)
        return replace(request, extra=defaults["extra"]) if "extra" in defaults and not request.extra else request

    def with_output_limit(self, request: EndpointRequest, tokens: int) -> EndpointRequest:
        return request.with_fields({"max_tokens": tokens})

    def affinity(self, request: EndpointRequest) -> Affinity:
        return Affinity(request.session)

    def adapt(self, route: list[Candidate[EndpointRequest]], primary: Target | None) -> None:
        """Puts an alias's `extra` into each request's fields, so that estimates see what will be sent."""
        is_embeddings = bool(route) and route[0].request.endpoint is EMBEDDINGS
        notices: list[str] = []
        shared: Json = {}
        if is_embeddings:
            first = _keep_to_one_model(route, primary, notices)
            shared = {name: value for name, value in self._extra(first, primary, []).items() if shapes_vectors(name)}
        for each in route:
            own = list(notices)
            extra = self._extra(each, None if is_embeddings else primary, own)
            if is_embeddings:  # With other `dimensions` than the first deployment's, the vectors would differ.
                extra = {name: value for name, value in extra.items() if not shapes_vectors(name)} | shared
            if extra or own:
                each.request = _with_extra(each.request, extra, own)

    def _extra(self, candidate: Candidate[EndpointRequest], owner: Target | None, notices: list[str]) -> Json:
        """The alias's fields for this candidate. Those that name no provider are for `owner`, or else for any."""
        extra, target = candidate.request.extra, candidate.target
        if not (extra and target):
            return {}
        return extra_for(scoped(extra, owner or target, self._providers), target, notices.append)


def _keep_to_one_model(
    route: list[Candidate[EndpointRequest]], primary: Target | None, notices: list[str]
) -> Candidate[EndpointRequest]:
    """Leaves only the deployments of the primary's model, and returns the primary's own candidate.

    Vectors of two models in one index are wrong without any sign of it. Raises `ModelError` without a primary.
    """
    if primary is None:
        raise ModelError.of("invalid_request", "the first model is a program's own model, which serves only chat.")
    first = next((each for each in route if each.target and each.target.name == primary.name), None)
    if first is None:
        problem = f"these embeddings come from {primary.name}, but the request's key or ids are another provider's."
        raise ModelError.of("invalid_request", f"{problem} Name the model as provider/model.")
    others = [each.name for each in route if not (each.target and embeddings.is_same_model(primary, each.target))]
    route[:] = [each for each in route if each.name not in others]
    notices += [f"{name} was left out: it is not the same model as {primary.name}" for name in others]
    return first


def _with_extra(request: EndpointRequest, extra: Json, notices: list[str]) -> EndpointRequest:
    try:
        fields = with_defaults(request.form, request.fields, extra) if extra else request.fields
        request = replace(request, fields=fields, extra=None, notices=tuple(notices))
        request.check()
    except _UNREADABLE as error:
        raise ModelError.of("invalid_request", f"the request and its alias's defaults: {error}") from None
    return request


class _Attempt:
    """One attempt on one provider. It makes several HTTP requests only for a batch that has been split."""

    def __init__(self, adapter: HttpAdapter, request: EndpointRequest, target: Target, allowed_s: float) -> None:
        self.notices = list(request.notices)
        self.last: list[bytes] = []
        """The end of the answer. It goes with the finish, since a client may leave as soon as it has all."""
        self._adapter = adapter
        self._answer = request.answer
        # Meters refer to the request, and the answer to them. In a cycle, large bodies would wait for the collector.
        self._request = replace(request, answer=EndpointAnswer())
        self._target = target
        self._settings = target.provider.settings
        self._now = asyncio.get_running_loop().time
        self._limit = self._now() + allowed_s

    async def run(self) -> AsyncGenerator[bytes, None]:
        """Yields the answer as it arrives, except for what it leaves in `last`. Raises `ModelError`."""
        request, answer = self._request, self._answer
        if request.endpoint is EMBEDDINGS:
            self.last = [await self._embed()]
            return
        meter = Meter(request, self._target.pricing, written_tokens=0 if request.endpoint is COMPLETIONS else None)
        path = self._target.dialect.paths.get(request.endpoint.name, request.endpoint.path)
        with await self._post(path, self._body(), meter) as reader:
            headers, kind = reader.response.headers, reader.response.content_type
            answer.content_type = headers.get("Content-Type", kind)
            answer.length = None if "Content-Encoding" in headers else headers.get("Content-Length")
            if kind == EVENT_STREAM and request.is_streamed:
                answer.content_type, relay = kind, EventRelay(reader)
                try:
                    while await relay.read():
                        yield relay.take()
                finally:
                    self.last = [relay.take()] if reader.has_output else []
                return
            if kind == EVENT_STREAM:
                await EventRelay(reader).read()  # The provider's own error, if it sent one, says more than ours.
                raise ModelError.of("invalid_request", "the provider streamed its answer unasked. Ask for a stream.")
            piece = await reader.next()
            if self._is_audio(kind) and piece and is_plain(piece):
                reader.has_output = True
                while piece:
                    yield piece
                    piece = await reader.next()
                _check_end(reader)
                return
            body = self._whole(reader, piece + await reader.rest())
        if request.is_streamed:  # The reader has closed, so the work that the provider did is charged.
            raise ModelError.of("invalid_request", "the provider did not stream its answer. Ask without a stream.")
        self.last = [body]

    def _is_audio(self, content_type: str) -> bool:
        is_asked = self._request.endpoint is SPEECH and self._request.options.stream_format != "sse"
        return is_asked and content_type not in ("application/json", "text/html", "text/plain")

    def _whole(self, reader: Reader, body: bytes) -> bytes:
        """What the client gets for a whole body. Raises `ModelError` if that is no answer."""
        request = self._request
        wanted = str(request.value("response_format") or "json") if "file" in request.endpoint.needs else "json"
        if "json" not in wanted and is_plain(body):
            reader.has_output = True
            _check_end(reader)
            return body
        document = reader.document(body)
        self._answer.content_type = "application/json"
        if request.endpoint is RERANK and "results" not in document:  # Voyage calls them `data`.
            return exact_json.encode({"results": (fields := read_fields(body))["data"], **fields})
        return body

    def _body(self) -> bytes | FormBody:
        request, target, endpoint = self._request, self._target, self._request.endpoint
        if target.protocol.name not in _OPENAI_PROTOCOLS and endpoint.name not in target.dialect.paths:
            problem = f"{endpoint.name} is served only by providers of OpenAI's protocols, and this one speaks"
            raise ModelError.of("invalid_request", f"{problem} {target.protocol.name}. Name another model.")
        fields = request.fields
        if request.upload:
            given = {part.name for part in request.upload.parts}
            added = {name: exact_json.decode(value) for name, value in fields.items() if name not in given}
            texts = {
                name: each if isinstance(each, str) else exact_json.encode(each).decode()
                for name, each in added.items()
            }
            return request.upload.body({**texts, "model": target.model})
        body: Json = {**fields, "model": target.model}
        if endpoint is COMPLETIONS and request.is_streamed and target.dialect.usage_in_stream:
            body["stream_options"] = {**(request.value("stream_options") or {}), "include_usage": True}
        return self._encoded(body)

    def _encoded(self, body: Json) -> bytes:
        """The body with this vendor's names for its fields, and with the fields that the config adds."""
        dialect = self._target.known_dialect
        for name, theirs in dialect.renamed_fields.items():
            if (value := body.pop(name, None)) is not None and theirs:
                body.setdefault(theirs, value)
        if dialect.embedding_form == "voyage" and body.get("encoding_format") == msgspec.Raw(b'"float"'):
            del body["encoding_format"]  # Floats are its default, for which it has no name.
        return exact_json.encode(merged(body, dialect.body) if dialect.body else body)

    async def _embed(self) -> bytes:
        request, target = self._request, self._target
        if target.protocol.name == "anthropic":
            raise ModelError.of("invalid_request", "Anthropic's protocol has no embeddings. Name another model.")
        try:
            plan = embeddings.plan(request.form, request.fields, target, self.notices)
        except _UNREADABLE as error:
            raise ModelError.of("invalid_request", str(error)) from None
        inputs = sum(batch.inputs for batch in plan.batches)
        waiting, failures = enumerate(plan.batches), list[ModelError]()
        lengths: set[int] = set()
        answers, tokens, bytes_left = [b""] * len(plan.batches), 0.0, self._settings.max_response_bytes

        async def work() -> None:
            nonlocal tokens, bytes_left
            for number, batch in waiting:
                try:
                    answers[number], used, found = await self._embed_part(plan, batch, batch.inputs / inputs)
                    lengths.update(found)
                    tokens, bytes_left = tokens + used, bytes_left - len(answers[number])
                    if bytes_left < 0:
                        raise too_long(target)
                except ModelError as error:
                    failures.append(error)
                if failures:  # The parts that are under way are left to finish, since they will be paid for.
                    return

        if len(plan.batches) == 1:
            await work()
        else:
            async with asyncio.TaskGroup() as group:
                for _ in plan.batches[:PARTS_AT_ONCE]:
                    group.create_task(work())
        if failures:
            raise failures[0]
        try:
            if len(lengths) > 1 and len(lengths) > lengths_asked(request.form, request.fields):
                raise ValueError("they differ in length")
            return plan.join(answers, int(tokens))
        except (ValueError, LookupError, OverflowError) as error:
            self._answer.parts.clear()  # Any of them may be the wrong one, so a retry asks for all again.
            raise _bad_vectors(error) from None

    async def _embed_part(
        self, plan: embeddings.Plan, batch: embeddings.Batch, share: float
    ) -> tuple[bytes, float, set[int]]:
        meter, parts = Meter(self._request, self._target.pricing, share), self._answer.parts
        body = self._encoded(batch.body)
        if (key := (self._target.name, body)) not in parts:
            with await self._post(plan.path, body, meter) as reader:
                document = reader.document(answer := await reader.rest())
            try:
                parts[key] = answer, meter.units()[0].get("input_tokens", 0), plan.lengths(document, batch.inputs)
            except ValueError as error:
                raise _bad_vectors(error) from None
        return parts[key]

    async def _post(self, path: str, body: bytes | FormBody, meter: Meter) -> Reader:
        request, target = self._request, self._target
        try:
            url = target.provider.url(path, target.model)
        except SeamreachError as error:
            raise ModelError.of("invalid_request", str(error)) from None
        is_patient = request.endpoint.is_slow and not request.is_streamed
        first_by = self._limit if is_patient else self._now() + self._settings.first_output_timeout_ms / 1000
        transport = self._adapter.transport_for(target)
        headers = {"content-type": "application/json" if isinstance(body, bytes) else body.content_type}
        headers |= await secret_headers(target, request.api_key, url, body if isinstance(body, bytes) else b"")
        self._answer.meters.append(meter)
        try:
            response = await post(transport, target, url, headers, body, first_by, self._limit, self._classify)
        except ModelError as error:
            # A provider may still do, and bill, what we have stopped waiting for.
            is_abandoned = error.failure.kind == "timeout" and not (error.failure.status or error.__cause__)
            meter.is_free = not is_abandoned
            raise
        return Reader(response, meter, target, partial(self._classify, response=response), first_by, self._limit)

    def _classify(self, report: object, response: Response) -> Failure:
        from seamreach.llm.failures import classify, error_fields

        request, target = self._request, self._target
        failure = classify(report, status=response.status, headers=response.headers, vendor=target.provider.vendor)
        speaks_as_client = target.protocol.name.startswith(request.form.partition("-")[0])
        if speaks_as_client and failure.kind in ABOUT_THE_REQUEST:
            self._answer.error = error_fields(report, target, request.api_key)
        return failure


def _check_end(reader: Reader) -> None:
    if reader.response.ended_by_close:
        raise ModelError.of("network", "the answer has no length and no end mark, so it may be cut short.")


def _bad_vectors(error: Exception) -> ModelError:
    return ModelError.of("protocol", f"the answer's vectors cannot be used: {error}.")
