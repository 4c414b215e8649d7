"""Puts a route's targets in the order that one request tries them."""

import math
import random
from collections.abc import Iterator
from hashlib import blake2b

from seamreach.llm.messages import Message
from seamreach.llm.option import Option
from seamreach.llm.own_models import issuer_of
from seamreach.llm.providers import Target
from seamreach.llm.request import ChatRequest
from seamreach.llm.routing.names import Group, Leaf, leaves


def options_of(node: Group | Leaf, request: ChatRequest) -> Iterator[Option]:
    if isinstance(node, Leaf):
        yield Option(node.name, request, node.answerer)
        return
    if unset := {name: value for name, value in node.defaults.items() if getattr(request, name) in (None, ())}:
        request = request.replace(**unset)
    for member in _drawn(node, node.weights, request) if node.weights else node.members:
        yield from options_of(member, request)


def _drawn(group: Group, weights: list[float], request: ChatRequest) -> list[Group | Leaf]:
    """Weighted rendezvous hashing: every process gives a session the same order, with nothing to remember."""
    issuer = None if request.session else _last_issuer(request)
    conversation = request.session or _first_call(request)

    def rank(position: int) -> float:
        if not weights[position]:
            return math.inf  # only ever a fallback
        if issuer and _has_issuer(group.members[position], issuer):
            return 0.0  # the only one that can take this conversation's reasoning back
        return -math.log(_luck(conversation, group.names[position])) / weights[position]

    return [group.members[position] for position in sorted(range(len(weights)), key=rank)]


def _luck(session: str | None, name: str) -> float:
    if not session:
        return 1.0 - random.random()
    digest = blake2b(f"{name}\n{session}".encode(errors="replace"), digest_size=6).digest()
    return (int.from_bytes(digest) + 1) / 2**48


def _first_call(request: ChatRequest) -> str | None:
    """Names a tool loop that has no session. Its opening words alone may be those of every other request."""
    messages = [message for message in request.messages if isinstance(message, Message)]
    call = next((call for message in messages for call in message.tool_calls), None)
    return f"{call.id}\n{messages[0].text}\n{call.arguments}" if call else None


def _last_issuer(request: ChatRequest) -> str | None:
    states = (getattr(message, "replay_state", None) for message in reversed(request.messages))
    return next((state.issuer for state in states if state), None)


def _has_issuer(node: Group | Leaf, issuer: str) -> bool:
    return any((it.issuer if isinstance(it, Target) else issuer_of(name)) == issuer for name, it in leaves(node))
