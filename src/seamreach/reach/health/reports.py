"""The first layer of health: what an instance says about itself."""

from typing import Annotated

from msgspec import Meta, Struct

from seamreach.reach.settings import HealthSettings


class HealthReport(Struct, kw_only=True, omit_defaults=True):
    healthy: bool = True
    """Its own verdict."""
    load: float | None = None
    """The share of its scarcest resource that is in use, from 0 to 1."""
    success_rate: float | None = None
    latency_ms: float | None = None
    queue_length: int | None = None
    detail: Annotated[str, Meta(max_length=500)] | None = None

    def problem(self, limits: HealthSettings) -> str | None:
        if not self.healthy:
            return f"it calls itself unhealthy{f': {self.detail}' if self.detail else ''}"
        if self.success_rate is not None and self.success_rate < limits.min_success_rate:
            return f"its success rate is {self.success_rate:.0%}, under {limits.min_success_rate:.0%}"
        for name, value, most in (
            ("load", self.load, limits.max_load),
            ("latency_ms", self.latency_ms, limits.max_reported_latency_ms),
            ("queue_length", self.queue_length, limits.max_queue_length),
        ):
            if value is not None and most is not None and value > most:
                return f"its {name} is {value:g}, over {most:g}"
        return None
