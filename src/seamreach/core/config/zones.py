"""Time zones, as the `timezone` key of a section names them."""

from datetime import UTC, tzinfo
from zoneinfo import ZoneInfo, available_timezones

from seamreach.core.errors import ConfigError, nearest


def time_zone(name: str) -> tzinfo:
    try:
        return UTC if name == "UTC" else ZoneInfo(name)  # UTC needs no database of zones
    except (KeyError, ValueError, OSError):
        example = next(iter(nearest(name, available_timezones())), "Asia/Shanghai")
        raise ConfigError(f'there is no time zone "{name}". Use a name such as "{example}".', ("timezone",)) from None
