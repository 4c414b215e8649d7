"""Relaying: a gateway's client and its provider speak one protocol, so each gets what the other wrote.

`request` patches the client's body, and `history` its earlier turns. The provider's events are read and mended in
`wire/relay.py`, and `watching.py` holds them until interceptors have passed them.
"""

from functools import cache
from typing import TYPE_CHECKING

from seamreach.core.errors import import_named

if TYPE_CHECKING:
    from seamreach.llm.wire.relay import Relay

_RELAYS = {
    "openai-chat": "seamreach.llm.wire.openai_chat.relay:ChatRelay",
    "openai-responses": "seamreach.llm.wire.openai_responses.relay:ResponsesRelay",
    "anthropic": "seamreach.llm.wire.anthropic.relay:MessagesRelay",
    "gemini": "seamreach.llm.wire.gemini.relay:GeminiRelay",
}


@cache
def relay_for(protocol: str) -> "type[Relay]":
    relay: type[Relay] = import_named(_RELAYS[protocol], ())
    return relay
