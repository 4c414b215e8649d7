"""Keeps a snapshot of what the system answered, for a connector that has `record`."""

import msgspec

from seamreach.core import exact_json
from seamreach.reach.call import Call, Handler, Route
from seamreach.reach.errors import ReachError
from seamreach.reach.replay.recorder import Exchange, Recorder, settings_for


def stage(route: Route, rest: Handler) -> Handler:
    if (settings := settings_for(route.action)) is None:
        return rest
    recorder = route.resources.shared(Recorder)

    async def record(call: Call) -> msgspec.Raw:
        params, stamp = exact_json.encode(call.params), call.context.user_stamp
        exchange = Exchange(route.action, route.caller, call.record.identity, call.request_id, stamp, params)
        try:
            data: msgspec.Raw = await rest(call)
        except ReachError as error:
            recorder.add(exchange, error, settings)
            raise
        if not call.context.dry_run:
            recorder.add(exchange, bytes(data), settings)
        return data

    return record
