"""The live state of one version of a connector, shared by every agent: its limits, its breaker and its instances."""

import asyncio
import logging
from collections.abc import Callable, Collection
from copy import copy
from time import monotonic

from seamreach.core.secrets.logs import logging_about
from seamreach.governance.limits.breaker import Breaker
from seamreach.governance.limits.rates import Rate
from seamreach.governance.limits.retries import RetryBudget
from seamreach.governance.limits.slots import Slots
from seamreach.reach.connector import BaseConnector, called
from seamreach.reach.errors import ReachError
from seamreach.reach.health.instance import Instance

TRIAL_EVERY_S = 30.0

_logger = logging.getLogger("seamreach.reach")


class System:
    def __init__(self, connector: BaseConnector) -> None:
        self.connector = connector
        self.breaker = Breaker()
        self.retries = RetryBudget()
        self.slots = Slots(connector.settings.max_concurrency)
        self.rate: Rate | None = None
        self.nodes = 1
        """Among how many workers the rate and the concurrency are divided."""
        self.on_verdict: Callable[[System, Instance], None] = lambda system, instance: None
        self.instances: dict[str, Instance] = {}
        self.drained: Collection[str] = ()
        self._in_service: list[Instance] = []
        self.adopt(connector)

    def successor(self, connector: BaseConnector) -> "System":
        """The state for a new version of the connector. Running calls keep this one, with its instances."""
        system = copy(self)
        system.adopt(connector)
        if system.instances.keys().isdisjoint(self.instances):  # calls to the old places say nothing about the new
            system.breaker = Breaker(connector.settings.breaker)
        return system

    def adopt(self, connector: BaseConnector) -> None:
        """Takes in a connector's new settings or instances. What has been learned about those that stay is kept."""
        self.connector, settings = connector, connector.settings
        self.breaker.settings = settings.breaker
        if self.rate and settings.rate:
            self.rate.settings = settings.rate
        else:
            self.rate = Rate(settings.rate) if settings.rate else None
        self.divide_among(self.nodes)
        weights = connector.instances()
        if self.instances and self.instances.keys().isdisjoint(weights):  # it is another system now
            self.retries = RetryBudget()
            if self.breaker.is_open:
                self.breaker.follow_closing()
                self.breaker.on_change(self.breaker)
        self.instances = {name: self.instances.get(name) or Instance(name) for name in weights}
        for name, instance in self.instances.items():
            instance.weight = weights[name]
            if not connector.has_probe and instance.probe_problem:
                instance.probe_problem, instance.failed_checks, instance.ejected = None, 0, False
        self.refresh()

    def divide_among(self, nodes: int) -> None:
        self.nodes = nodes
        self.slots.resize(max(1, self.connector.settings.max_concurrency // nodes))
        if self.rate:
            self.rate.nodes = nodes

    def refresh(self) -> None:
        """Call this after changing whether an instance is in service."""
        for name, instance in self.instances.items():
            instance.drained = name in self.drained
        self._in_service = [instance for instance in self.instances.values() if instance.in_service]

    @property
    def is_available(self) -> bool:
        return bool(self._in_service) and not self.breaker.is_open

    def has_sound_instance(self, *, besides: Instance) -> bool:
        """The calls that die with one instance all fail at once, and must not shut the others out."""
        return any(each is not besides and not each.is_shunned for each in self._in_service)

    def choose(self, *, avoiding: Collection[Instance] = ()) -> Instance | None:
        candidates = self._in_service
        if len(candidates) < 2:
            return candidates[0] if candidates else self._due_for_trial()
        candidates = [each for each in candidates if each not in avoiding] or candidates
        candidates = [each for each in candidates if not each.is_shunned] or candidates
        for each in candidates:
            each.credit += each.weight
        chosen = max(candidates, key=lambda each: each.credit)
        chosen.credit -= sum(each.weight for each in candidates)
        return chosen

    def served(self, instance: Instance) -> None:
        instance.succeeded_at = monotonic()
        if instance.ejected and not self._in_service:
            self.judge(instance, counting=False)

    async def check(self) -> None:
        await asyncio.gather(*map(self.check_one, list(self.instances.values())))

    def judge(self, instance: Instance, *, counting: bool = True) -> None:
        """Both layers must pass. Enough failures in a row take the instance out, and one pass brings it back."""
        failed = instance.report_problem or instance.probe_problem
        instance.failed_checks = instance.failed_checks + counting if failed else 0
        # Real calls know better than a probe, which may be looking at the wrong thing.
        is_last = all(other is instance for other in self._in_service)
        is_spared = is_last and instance.is_serving and not instance.report_problem
        ejected = instance.failed_checks >= self.connector.settings.health.failures and not is_spared
        if ejected != instance.ejected:
            instance.ejected, instance.tried_at = ejected, monotonic()
            fate = f"is out of service: {failed}" if ejected else "is back in service"
            _logger.warning("%s of connector %s %s", instance.name, self.connector.name, fate)
            self.refresh()
            self.on_verdict(self, instance)

    def _due_for_trial(self) -> Instance | None:
        """With all out on a probe's word alone, a real call now and then gets to prove it wrong."""
        for instance in self.instances.values():
            by_probe = instance.ejected and instance.weight and not (instance.drained or instance.report_problem)
            if by_probe and monotonic() - instance.tried_at >= TRIAL_EVERY_S:
                instance.tried_at = monotonic()
                return instance
        return None

    async def check_one(self, instance: Instance) -> None:
        limits, started = self.connector.settings.health, monotonic()
        redact = self.connector.resources.secrets.redactor.redact
        try:
            async with asyncio.timeout(limits.max_latency_ms / 1000):
                with logging_about(self.connector.path):
                    report = await called(self.connector.probe, instance.name)
        except TimeoutError:
            instance.probe_problem = f"its probe took over {limits.max_latency_ms} ms"
        except Exception as error:
            reason = error.message if isinstance(error, ReachError) else str(error) or type(error).__name__
            instance.probe_problem = f"its probe failed: {redact(reason)[:300]}"
        else:
            instance.report, instance.probe_problem = report, None
        instance.probe_ms = round((monotonic() - started) * 1000, 1)
        problem = instance.report and instance.report.problem(limits)
        instance.report_problem = redact(problem) if problem else None
        self.judge(instance)
