"""Looks inside a 2xx answer where an action needs that: to judge it, select its fields, page it or cut it to size."""

from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec import Raw

from seamreach.connectors.details import Redact, as_detail
from seamreach.connectors.http.fields import find, opened, selected, selection_of
from seamreach.connectors.http.pages import Pager, Position
from seamreach.connectors.http.request import RequestPlan
from seamreach.connectors.http.settings import HttpSettings, SuccessSettings
from seamreach.core.net import Response
from seamreach.reach.connector import OVERSIZED
from seamreach.reach.errors import ReachError

_encode = msgspec.json.Encoder().encode
_NO_PAGES = "These are the first items. For the rest, filter or page by parameter, or have an operator set `paginate`."


class Shaper:
    def __init__(self, system: str, plan: RequestPlan, connector: HttpSettings, redact: Redact) -> None:
        self._system, self._pager, self._redact = system, plan.pager, redact
        self._is_read, self._max_bytes = plan.effect == "read", connector.max_result_bytes
        self._success = plan.settings.success or connector.success
        self._selection = selection_of(plan.settings.select)
        self.looks_inside = bool(self._success or self._selection or self._pager)

    def shape(self, result: Any, response: Response, params: Mapping[str, Any]) -> Any:
        if result is OVERSIZED and (self._is_read or not self._success):
            return result
        if result is None:
            return _page([], None) if self._pager else None
        if not isinstance(result, Raw):
            if self._success or self._pager:
                raise self._failed("it is too large to be judged" if result is OVERSIZED else "it is not JSON")
            return result
        if self._success:
            self._judge(result, self._success)
        if self._pager:
            return self._paged(result, response, params, self._pager)
        result = Raw(_encode(selected(result, self._selection)))
        if len(result) > self._max_bytes and self._is_read and isinstance(items := opened(result), list):
            if len(compact := _encode(items)) <= self._max_bytes:
                return Raw(compact)
            rest = {"truncated": True, "total": len(items), "note": _NO_PAGES}
            if count := self._fitting(items, {"items": []} | rest):
                return {"items": items[:count]} | rest
        return result

    def _judge(self, data: Raw, success: SuccessSettings) -> None:
        found = find(data, success.field)
        if found is None and None not in success.equals:
            raise self._failed(f'it has no "{success.field}" to judge it by: {self._detail(data)}')
        value = opened(found)
        if not any(value == each and isinstance(value, bool) == isinstance(each, bool) for each in success.equals):
            message = find(data, success.message) if success.message else None
            said = f"{success.field} {self._detail(found or Raw(b'null'))}: {self._detail(message or data)}"
            raise ReachError("upstream_rejected", f"{self._system} refused the request with {said}")

    def _paged(self, data: Raw, response: Response, params: Mapping[str, Any], pager: Pager) -> dict[str, Any]:
        where, position = pager.settings.items, pager.position(params)
        found = find(data, where)
        items = opened(found)
        # Many systems leave out an empty list, but a misspelt name must not read as one.
        if not isinstance(items, list | None) or (found is None and _holds_items(data)):
            place = f'at "{where}"' if where else "at its top"
            raise self._failed(f"it has no list {place}. An operator must correct paginate.items")
        items = items or []
        try:
            following = pager.following(params, response, data, len(items))
        except ValueError as error:
            raise self._failed(str(error)) from None
        rest = [Raw(_encode(selected(item, self._selection))) for item in items[position.skip :]]
        if not rest or self._fitting(rest, _page([], following)) == len(rest):
            return _page(rest, following)
        count = self._fitting(rest, _page([], Position(position.at, len(items))) | {"truncated": True})
        cut = Position(position.at, position.skip + max(count, 1))
        if not count:
            message = f"The next item is over {self._max_bytes:,} bytes. To go on after it, pass cursor {cut.cursor}."
            raise ReachError("too_large", message, details={"next_cursor": cut.cursor})
        return _page(rest[:count], cut) | {"truncated": True}

    def _fitting(self, items: list[Raw], wrapping: dict[str, Any]) -> int:
        room = self._max_bytes - len(_encode(wrapping)) + 1
        for count, item in enumerate(items):
            if (room := room - len(item) - 1) < 0:
                return count
        return len(items)

    def _detail(self, data: Raw) -> str:
        return as_detail(bytes(data).decode(), self._redact)

    def _failed(self, reason: str) -> ReachError:
        return ReachError("upstream_failed", f"{self._system} answered, but {reason}.")


def _holds_items(data: Raw) -> bool:
    level = opened(data)
    return (
        any(map(_holds_items, level.values())) if isinstance(level, dict) else isinstance(level, list) and bool(level)
    )


def _page(items: list[Raw], following: Position | None) -> dict[str, Any]:
    return {"items": items, "next_cursor": following and following.cursor}
