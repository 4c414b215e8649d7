"""What recent calls have shown about each target. It outlives a change of config."""

from collections import OrderedDict
from collections.abc import Callable
from time import monotonic

from seamreach.governance.limits.breaker import Breaker, Ticket
from seamreach.governance.limits.retry_budget import RetryBudget
from seamreach.governance.limits.settings import BreakerSettings
from seamreach.llm.chunks import Failure
from seamreach.llm.option import Option
from seamreach.llm.recovery.policies import TRANSIENT

MAX_TARGETS = 4096
CREDENTIAL_REST_S = 60.0
MAX_REST_S = 600.0


class TargetHealth:
    def __init__(self, name: str, settings: BreakerSettings, retries: RetryBudget) -> None:
        self.name = name
        self.retries = retries
        self.breaker = Breaker(settings)
        self.resting_until = 0.0
        """For a target that is up, but has refused the credential or asked for a wait."""

    @property
    def is_down(self) -> bool:
        return bool(self.breaker.wait_s) or monotonic() < self.resting_until

    def report(self, ticket: Ticket | None, failure: Failure | None) -> None:
        """Takes the last outcome of a request here, and never each attempt."""
        if failure is None:
            self.resting_until = 0.0
        elif failure.kind in ("auth", "quota"):
            self.resting_until = monotonic() + CREDENTIAL_REST_S
        elif failure.kind == "rate_limit" and failure.retry_after_ms:
            self.resting_until = monotonic() + min(MAX_REST_S, failure.retry_after_ms / 1000)
        is_broken = failure is not None and (failure.kind in TRANSIENT or failure.kind == "protocol")
        succeeded = True if failure is None else False if is_broken else None
        if succeeded is not None:
            self.retries.report(succeeded)
        if ticket is not None:
            self.breaker.report(ticket, succeeded)

    def abstain(self, ticket: Ticket | None) -> None:
        """For a request that was cancelled, and so says nothing about the target."""
        if ticket is not None:
            self.breaker.report(ticket, None)


class Health:
    def __init__(self) -> None:
        self.targets: OrderedDict[str, TargetHealth] = OrderedDict()
        self.on_new: Callable[[str, Breaker], None] = lambda key, breaker: None
        self._settings = BreakerSettings()

    def apply(self, settings: BreakerSettings) -> None:
        """A new config may have mended a key, so every target is tried again."""
        self._settings = settings
        for health in self.targets.values():
            health.breaker.settings, health.resting_until = settings, 0.0

    def of(self, option: Option) -> TargetHealth:
        key = target.issuer if (target := option.target) else option.name
        health = self.targets.get(key)
        if health is None:
            health = self.targets[key] = TargetHealth(option.name, self._settings, RetryBudget())
            self.on_new(f"models/{key}", health.breaker)
            if len(self.targets) > MAX_TARGETS:
                self.targets.popitem(last=False)
        self.targets.move_to_end(key)
        # What one caller's own key meets says nothing about anybody else's, but its retries load the same target.
        return TargetHealth(option.name, self._settings, health.retries) if option.request.api_key else health
