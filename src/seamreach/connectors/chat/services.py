"""How each chat service differs: one row of data for each."""

import hmac
import html
import re
from base64 import b64encode
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from seamreach.connector_api import RateSettings

# These services have no escape for their tags, so an invisible space keeps one from being recognised.
_TAG_OR_ALL = re.compile(r"<(?=\s*(?:@|at\b)|[/a-z])|@(?=all\b(?![.-]\w)|所有人)", re.IGNORECASE | re.ASCII)
_defuse = partial(_TAG_OR_ALL.sub, "\\g<0>\u200b")


@dataclass(frozen=True, kw_only=True)
class Signature:
    place: Literal["query", "body"]
    ticks_per_second: int
    key: str
    message: str

    def fields(self, secret: str, now: float) -> dict[str, str]:
        timestamp = str(int(now * self.ticks_per_second))
        key, message = (part.format(timestamp=timestamp, secret=secret).encode() for part in (self.key, self.message))
        return {"timestamp": timestamp, "sign": b64encode(hmac.digest(key, message, "sha256")).decode()}


@dataclass(frozen=True, kw_only=True)
class Service:
    title: str
    body: Callable[[str], dict[str, Any]]
    escape: Callable[[str], str] = _defuse
    plain: Mapping[str, Any] = field(default_factory=dict)
    """What the body must also say for its text to be shown as it is."""
    max_bytes: int
    counts_json: bool = False
    """The service limits the whole body, so the text's JSON escapes count too."""
    rate: RateSettings
    """A full burst, and a period's refill after it, together stay within the service's limit."""
    signature: Signature | None = None
    code_field: str | None = None
    """Where a JSON answer has its code, which is 0 for success. Without one, success is the plain text `ok`."""
    throttled: Mapping[int, int] = field(default_factory=dict)
    """Codes, each with the seconds to wait."""
    misconfigured: tuple[int | str, ...] = ()
    """Codes that blame the webhook or its signature, and not the message."""


SERVICES = {
    "wecom": Service(
        title="WeCom",
        body=lambda text: {"msgtype": "text", "text": {"content": text}},
        max_bytes=2_048,
        rate=RateSettings(calls=12, per="minute", burst=8),
        code_field="errcode",
        throttled={45009: 60},
        misconfigured=(93000,),
    ),
    "dingtalk": Service(
        title="DingTalk",
        body=lambda text: {"msgtype": "text", "text": {"content": text}},
        max_bytes=19_800,
        counts_json=True,
        rate=RateSettings(calls=12, per="minute", burst=8),
        signature=Signature(place="query", ticks_per_second=1000, key="{secret}", message="{timestamp}\n{secret}"),
        code_field="errcode",
        throttled={410100: 600, 130101: 600},
        misconfigured=(310000, 300005, 90030),
    ),
    "feishu": Service(
        title="Feishu",
        body=lambda text: {"msg_type": "text", "content": {"text": text}},
        max_bytes=19_800,
        counts_json=True,
        rate=RateSettings(calls=96, per="minute", burst=4),
        signature=Signature(place="body", ticks_per_second=1, key="{timestamp}\n{secret}", message=""),
        code_field="code",
        throttled={11232: 60},
        misconfigured=(19001, 19021, 19022),
    ),
    "slack": Service(
        title="Slack",
        body=lambda text: {"text": text},
        escape=partial(html.escape, quote=False),
        plain={"mrkdwn": False},
        max_bytes=40_000,
        rate=RateSettings(calls=1, per="second", burst=4),  # Slack allows short bursts
        misconfigured=("no_service", "no_team", "invalid_token", "action_prohibited", "channel_is_archived"),
    ),
}
