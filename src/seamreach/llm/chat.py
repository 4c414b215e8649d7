"""Chat as a model operation: all that routing and recovery need to know about a `ChatRequest`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from time import monotonic

from seamreach.core import exact_json
from seamreach.core.net import Transport
from seamreach.core.secrets import Redactor
from seamreach.llm.adapter import HttpAdapter
from seamreach.llm.chunks import BlockDelta, BlockEnd, BlockStart, ModelError, Usage
from seamreach.llm.messages import Message
from seamreach.llm.operation import Affinity, Candidate, Operation, OwnModel, RequestT
from seamreach.llm.outbound import prepare, scoped
from seamreach.llm.own_models import attempt_own
from seamreach.llm.pin import LOST_THREAD
from seamreach.llm.policies import Decision, Retry, Situation
from seamreach.llm.progress import Progress
from seamreach.llm.providers import Provider, Target
from seamreach.llm.relay.request import can_relay, merged
from seamreach.llm.request import ChatRequest, Original, estimate_tokens
from seamreach.llm.stream import Batches

# Fields that clients send as a matter of course, and without which a request still asks the same.
_DISPENSABLE = frozenset({
    "top_p", "top_k", "seed", "frequency_penalty", "presence_penalty", "parallel_tool_calls", "verbosity", "store",
    "metadata", "client_metadata", "safety_identifier", "service_tier", "prompt_cache_key", "prompt_cache_options",
    "prompt_cache_retention", "context_management",
})  # fmt: skip
_NOT_TAKEN = re.compile("unsupported|not support|unknown|unrecognized|not permitted|not allowed|deprecated")


class Chat(Operation[ChatRequest, BlockStart | BlockDelta | BlockEnd]):
    """Sends a conversation to a provider or to a program's own model, and streams the answer's blocks."""

    name = "chat"

    def __init__(self, transport: Transport, redactor: Redactor, providers: Mapping[str, Provider]) -> None:
        self._adapter = HttpAdapter(transport)
        self._redactor = redactor
        self._providers = providers

    def estimate(self, request: ChatRequest) -> Usage:
        return Usage(estimate_tokens(request) + (request.pin.tokens if request.pin else 0), request.max_tokens)

    def attempt(self, candidate: Candidate[ChatRequest], deadline: float, progress: Progress) -> Batches:
        if original := candidate.request.original:
            original.answer.relay = original.answer.error = None
            request, target = candidate.request, candidate.target
            if request.pin and target and "thread" in original.fields and not can_relay(request, original, target):
                original.answer.error = LOST_THREAD  # A continued thread cannot be translated.
        if isinstance(candidate.answerer, OwnModel):
            return attempt_own(candidate.answerer, candidate.request, deadline, progress, self._redactor)
        return self._adapter.attempt(candidate.request, candidate.answerer, deadline - monotonic(), progress)

    def with_defaults(self, request: ChatRequest, defaults: Mapping[str, object]) -> ChatRequest:
        unset = {name: value for name, value in defaults.items() if getattr(request, name) in (None, ())}
        if request.original and request.extra and isinstance(extra := defaults.get("extra"), dict):
            unset["extra"] = merged(extra, request.extra, keep_nulls=True)  # The client's own fields are not a choice.
        return request.replace(**unset) if unset else request

    def with_output_limit(self, request: ChatRequest, tokens: int) -> ChatRequest:
        return request.replace(max_tokens=tokens)

    def affinity(self, request: ChatRequest) -> Affinity:
        """A tool loop with no session is known by its first call, as many requests may share their opening words."""
        if request.session:
            return Affinity(request.session)
        messages = [message for message in request.messages if isinstance(message, Message)]
        call = next((call for message in messages for call in message.tool_calls), None)
        issuer = next((message.replay_state.issuer for message in reversed(messages) if message.replay_state), None)
        return Affinity(f"{call.id}\n{messages[0].text}\n{call.arguments}" if call else None, issuer)

    def adapt(self, route: list[Candidate[ChatRequest]], primary: Target | None) -> None:
        """Follows a gateway client's protocol, and settles whom each `extra` field is for."""
        for candidate in route:
            if (original := candidate.request.original) and (target := candidate.target):
                candidate.answerer = target = _following(target, candidate.request, original.protocol)
                if not original.stream and original.protocol == target.protocol.name:
                    # The client has nothing until the end, so any failure can be recovered from.
                    candidate.request = candidate.request.replace(buffered=True)
            # Bare fields belong to the provider that is asked first.
            if candidate.request.extra and candidate.target:
                first = next(other.target for other in route if other.target)
                extra = scoped(candidate.request.extra, first, self._providers)
                candidate.request = candidate.request.replace(extra=extra)

    def check(self, candidate: Candidate[ChatRequest]) -> None:
        if target := candidate.target:
            is_asked_to_reason = candidate.request.reasoning not in (None, "none")
            if is_asked_to_reason and target.dialect.reasoning_on is None and not target.dialect.thinks_by_default:
                raise ModelError.of("invalid_request", "it does not reason.")
            prepare(candidate.request, target)


def _following(target: Target, request: ChatRequest, protocol: str) -> Target:
    """The model on the client's protocol, unless it cannot use the request's tools with reasoning there."""
    followed = target.provider.following(target, protocol)
    if request.tools and not followed.dialect.tools_while_reasoning:
        reasons = followed.dialect.thinks_by_default if request.reasoning is None else request.reasoning != "none"
        return target if reasons else followed
    return followed


def drop_refused_reasoning(situation: Situation[RequestT]) -> Decision[ChatRequest] | None:
    """A provider may refuse even its own signatures, after a change of account, say."""
    failure, request = situation.failure, situation.request
    words = ("signature", "encrypted", "bound to a different conversation")
    if not isinstance(request, ChatRequest) or failure.kind != "invalid_request":
        return None
    if not any(word in failure.message.lower() for word in words):
        return None
    notice, original = "the provider refused the earlier reasoning", request.original
    if original and _was_relayed(situation):
        if not original.keeps_reasoning or not any(message.role == "assistant" for message in request.messages):
            return None
        return Retry(request=request.replace(original=replace(original, keeps_reasoning=False)), notice=notice)
    if not any(message.replay_state for message in request.messages):
        return None
    bare = [Message(message.role, message.content) for message in request.messages]
    return Retry(request=request.replace(messages=bare), notice=notice)


def drop_refused_fields(situation: Situation[RequestT]) -> Decision[ChatRequest] | None:
    """A field that suits one provider of a protocol may be unknown to the next."""
    failure, request = situation.failure, situation.request
    if not isinstance(request, ChatRequest) or failure.kind != "invalid_request" or situation.candidate.target is None:
        return None
    message, original = failure.message.lower(), request.original
    words = set(re.findall(r"\w+", message) if _NOT_TAKEN.search(message) else ())
    named = _DISPENSABLE & words
    if original and _was_relayed(situation):
        if not (refused := named & original.fields.keys()):
            return _fit_instead(request, original, situation.candidate.target, words)
        fields = {name: value for name, value in original.fields.items() if name not in refused}
        mended = request.replace(original=replace(original, fields=fields))
    else:
        scopes = request.extra or {}
        typed = {name: None for name in named if getattr(request, name, None) is not None}
        if not (refused := named & {*typed, *(name for sent in scopes.values() for name in sent)}):
            return None
        extra = {scope: {name: sent[name] for name in sent if name not in refused} for scope, sent in scopes.items()}
        mended = request.replace(extra=extra, **typed)
    notice = f"the provider refused these fields, so they were dropped: {', '.join(sorted(refused))}"
    return Retry(request=mended, notice=notice)


def _was_relayed(situation: Situation[RequestT]) -> bool:
    request, target = situation.request, situation.candidate.target
    return bool(
        isinstance(request, ChatRequest)
        and request.original
        and target
        and can_relay(request, request.original, target)
    )


def _fit_instead(request: ChatRequest, original: Original, target: Target, said: set[str]) -> Retry[ChatRequest] | None:
    """Translates a relayed request that was refused, if that would send something else and lose no meaning.

    `said` holds the words of an error which says that something is not taken.
    """
    fitted = request.replace(original=replace(original, must_translate=True))
    try:
        relayed, translated = prepare(request, target), prepare(fitted, target)
    except ModelError:
        return None
    gone = set(_shape(exact_json.decode(relayed.body))) - set(_shape(exact_json.decode(translated.body)))
    changes = set(translated.notices) - set(relayed.notices)
    # A field that came with another vendor's answer is nothing that the client asked for.
    if not any(_is_in_answer(path) and path[-1] in said for path in gone):
        is_mended = not all("dropped" in notice for notice in changes) if changes else bool(gone)
        if not is_mended or (request.untranslated and request.untranslated.dropped):
            return None
    return Retry(request=fitted, notice="the provider refused the request as it was written, so it was fitted")


def _shape(node: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path of each field in a body. A message's role, and a null, count as steps of a path."""
    yield path if node is not None else (*path, "null")
    if isinstance(node, list):
        for entry in node:
            yield from _shape(entry, path)
    elif isinstance(node, dict):
        role = [str(node["role"])] if len(path) == 1 and "role" in node else []
        for name, value in node.items():
            yield from _shape(value, (*path, *role, name))


def _is_in_answer(path: tuple[str, ...]) -> bool:
    return len(path) > 2 and path[0] in ("messages", "input", "contents") and path[1] in ("assistant", "model")
