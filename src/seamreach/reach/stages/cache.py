"""Answers a repeated read from memory, where its action has `cache_ms`. Any write to the connector forgets them all."""

from hashlib import sha256
from typing import Any

from seamreach.core import exact_json
from seamreach.reach.cache import ResultCache
from seamreach.reach.call import Call, Handler, Route


def stage(route: Route, rest: Handler) -> Handler:
    action = route.action
    if action.effect == "read" and not action.settings.cache_ms:
        return rest
    cache, connector = route.resources.shared(ResultCache), action.connector.name
    keep_s = (action.settings.cache_ms or 0) / 1000
    # A route is one agent, with its identity and policies, under one config. No other may see its results.
    owner = object()

    async def read(call: Call) -> Any:
        params = sha256(exact_json.encode_sorted(call.params)).digest()
        key = owner, cache.writes[connector], call.context.user_stamp, params
        if (result := cache.get(key)) is not None:
            call.decide("cache", "hit")
            return result
        call.decide("cache", "miss")
        result = await rest(call)
        if call.sent:
            cache.put(key, result, call.started + keep_s)
        return result

    async def write(call: Call) -> Any:
        try:
            return await rest(call)
        finally:
            cache.writes[connector] += call.sent

    return read if action.effect == "read" else write
