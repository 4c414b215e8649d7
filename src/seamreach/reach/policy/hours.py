"""The hours of the day in which a policy lets an action be called."""

from datetime import datetime, timedelta

from seamreach.core.config.zones import time_zone
from seamreach.governance.access.policies import DAY_MINUTES, PolicySettings


class Hours:
    def __init__(self, policy: PolicySettings) -> None:
        self._windows = policy.windows()
        self._zone = time_zone(policy.timezone)
        self.text = f"{' and '.join(policy.hours)} ({policy.timezone})"

    def closed_for_s(self, now: float) -> float | None:
        """How long it is until they next open, or None while they are open."""
        local = datetime.fromtimestamp(now, self._zone)
        minute = local.hour * 60 + local.minute
        if any((minute - opens) % DAY_MINUTES < length for opens, length in self._windows):
            return None
        # On the wall clock, so that a change to or from summer time in between is counted.
        wait = timedelta(minutes=min((opens - minute) % DAY_MINUTES for opens, _ in self._windows))
        opening = (local.replace(second=0, microsecond=0) + wait).replace(fold=local.fold)
        return opening.timestamp() - now
