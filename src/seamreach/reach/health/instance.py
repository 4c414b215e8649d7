"""One place where a connector's calls can go, and what its checks and its real calls have shown."""

from dataclasses import dataclass
from time import monotonic

from seamreach.reach.health.reports import HealthReport

SERVING_S = 300.0
"""An instance is serving real calls if its latest one succeeded, this recently."""
SHUNNED_S = 2.0
"""After a failed call, others are preferred for this long. Checks come too seldom to catch a crash."""


@dataclass(slots=True, eq=False)
class Instance:
    name: str
    weight: float = 1.0
    drained: bool = False
    """Taken out by an operator, whatever its health."""
    ejected: bool = False
    """Taken out by its checks. Running calls finish."""
    report: HealthReport | None = None
    report_problem: str | None = None
    probe_problem: str | None = None
    probe_ms: float | None = None
    failed_checks: int = 0
    running: int = 0
    succeeded_at: float = float("-inf")
    failed_at: float = float("-inf")
    tried_at: float = 0.0
    credit: float = 0.0
    """Its standing in the weighted round robin."""

    @property
    def in_service(self) -> bool:
        return bool(self.weight) and not (self.ejected or self.drained)

    @property
    def is_serving(self) -> bool:
        return self.succeeded_at > max(self.failed_at, monotonic() - SERVING_S)

    @property
    def is_shunned(self) -> bool:
        return self.failed_at > max(self.succeeded_at, monotonic() - SHUNNED_S)

    @property
    def problem(self) -> str | None:
        return "an operator drained it" if self.drained else self.report_problem or self.probe_problem
