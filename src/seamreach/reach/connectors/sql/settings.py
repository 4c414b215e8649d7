"""The keys of a connector of `type: sql`."""

from msgspec import field

from seamreach.reach.settings import ActionSettings, ConnectorSettings, Positive


class SqlActionSettings(ActionSettings, frozen=True, kw_only=True):
    query: str
    max_rows: Positive = 1_000


class SqlSettings(ConnectorSettings, frozen=True, kw_only=True):
    url: str
    actions: dict[str, SqlActionSettings] = field(default_factory=dict)
