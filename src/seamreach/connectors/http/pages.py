"""The cursor that an agent pages with. It holds only values for the paging parameters, never an address."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from collections.abc import Collection, Mapping
from typing import Annotated, Any, ClassVar
from urllib.parse import parse_qsl

import msgspec
from msgspec import Meta, Raw

from seamreach.connectors.http.fields import find, opened
from seamreach.connectors.http.settings import PageSettings
from seamreach.core.errors import ConfigError, KeyPath
from seamreach.core.net import Response

LINK_PARAMS = ("page", "cursor", "after", "offset", "page_token", "pageToken", "page_info", "starting_after", "marker",
               "id_after", "max_id", "$skip", "$skiptoken")  # fmt: skip


class Position(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    at: dict[str, str | int]
    """The paging parameters that fetch a page."""
    skip: Annotated[int, Meta(ge=0)] = 0
    """How many of its items the agent already has."""

    @property
    def cursor(self) -> str:
        return urlsafe_b64encode(msgspec.json.encode(self)).decode().rstrip("=")


class Pager:
    SCHEMA: ClassVar[dict[str, Any]] = {
        "type": ["string", "null"],
        "description": "The last result's next_cursor, with the other parameters unchanged. Leave it out at first.",
    }

    def __init__(
        self, settings: PageSettings, place: str, *, taken: Collection[str], arguments: Collection[str], path: KeyPath
    ) -> None:
        """`taken` has the folded names that `place` already holds, and `arguments` the action's parameters."""
        self.settings, self.place, self.argument = settings, place, "cursor"
        self.own_names = [] if settings.by == "none" else settings.param or [settings.by] * (settings.by != "link")
        for name in self.own_names:
            if name.casefold() in taken:
                raise ConfigError(f'paging sets "{name}", so remove it from the path, the body and params.', path)
        if self.argument in arguments:
            raise ConfigError('paging adds the parameter "cursor", so remove or rename that one in params.', path)
        usual = LINK_PARAMS if settings.by == "link" else ()
        self._names = self.own_names or [name for name in usual if name.casefold() not in taken]

    def position(self, params: Mapping[str, Any]) -> Position:
        if not (cursor := params.get(self.argument)):
            return Position({self._names[0]: self.settings.first_page} if self.settings.by == "page" else {})
        try:
            position = msgspec.json.decode(urlsafe_b64decode(f"{cursor}=="), type=Position)
        except (ValueError, msgspec.DecodeError):
            position = None
        counts = self.settings.by in ("page", "offset")
        if (
            position is None
            or position.at.keys() - self._free_names(params)
            or (counts and not all(isinstance(value, int) and value >= 0 for value in position.at.values()))
        ):
            raise ValueError("cursor is not one that this action gave. Pass next_cursor unchanged, or leave it out")
        return position

    def following(self, params: Mapping[str, Any], response: Response, data: Raw, count: int) -> Position | None:
        """The page after this one, which has `count` items. Raises `ValueError` if a cursor cannot lead there."""
        settings, at = self.settings, self.position(params).at
        if settings.by == "none" or (settings.more and not opened(find(data, settings.more))):
            return None
        if settings.by in ("page", "offset"):
            name, (start, step) = self._names[0], (settings.first_page, 1) if settings.by == "page" else (0, count)
            return Position({name: int(at.get(name, start)) + step}) if count else None
        found = opened(find(data, settings.next)) if settings.next else response.link("next")
        if found is None or found is False or found == "":
            return None
        if settings.by == "link":
            query, free = str(found).partition("#")[0].partition("?")[2], self._free_names(params)
            following = Position({name: value for name, value in parse_qsl(query) if name in free})
            if following.at in ({}, at):
                raise ValueError("its next link changes no known paging parameter. An operator must set paginate.param")
            return following
        if not isinstance(found, str | int):
            raise ValueError(f'its "{settings.next}" is not a cursor. An operator must correct paginate.next')
        return None if at == {self._names[0]: found} else Position({self._names[0]: found})  # some repeat the last

    def _free_names(self, params: Mapping[str, Any]) -> set[str]:
        given = {name.casefold() for name in params if name != self.argument}
        return set(self.own_names) or {name for name in self._names if name.casefold() not in given}
