"""The router: by name, by task tag or by cost, decided afresh for every request."""

from seamreach.core.config import Patterns
from seamreach.llm.chunks import ModelError
from seamreach.llm.option import Option
from seamreach.llm.outbound import scoped
from seamreach.llm.progress import Progress
from seamreach.llm.recovery.attempts import Recovery
from seamreach.llm.request import ChatRequest
from seamreach.llm.routing.names import Names, leaves
from seamreach.llm.routing.order import options_of
from seamreach.llm.settings import RouterSettings, RuleSettings
from seamreach.llm.stream import Stream

AUTO = "auto"
"""The name that leaves the choice to the router, for clients that must send one."""


class Router:
    """A `ChatModel`, built from one version of the config."""

    def __init__(self, settings: RouterSettings, names: Names, recovery: Recovery) -> None:
        self.names = names
        self._recovery = recovery
        self._rules = [(Patterns(rule.task) if rule.task else None, rule) for rule in settings.rules]
        for position, rule in enumerate(settings.rules):
            for name in rule.names:
                names.check(name, ("router", "rules", position))
        if settings.default:
            names.check(settings.default, ("router", "default"))
            self._rules.append((None, RuleSettings(model=settings.default)))

    def stream(self, request: ChatRequest) -> Stream:
        progress = Progress()
        source = self._recovery.run(self.route, request, progress)
        return Stream.from_batches(source, output=request.output, progress=progress)

    async def route(self, request: ChatRequest) -> list[Option]:
        """The options in the order that they would be tried. Raises `ModelError` where there is none."""
        if name := self._own_choice(request):
            return self._options([name], request)
        rule = self._rule_for(request.task)
        options = self._options(rule.names, request)
        if not rule.cheapest:
            return options
        from seamreach.llm.routing.cheapest import cheapest_first

        return await cheapest_first(options, rule.max_cost_usd)

    def names_asked(self, request: ChatRequest) -> list[str]:
        """The request's own name for its model, or else the names in the rule that it falls under."""
        return [name] if (name := self._own_choice(request)) else self._rule_for(request.task).names

    def _own_choice(self, request: ChatRequest) -> str | None:
        return None if request.model == AUTO and not self.names.is_alias(AUTO) else request.model

    def _rule_for(self, task: str | None) -> RuleSettings:
        for tasks, rule in self._rules:
            if tasks is None or (task is not None and task in tasks):
                return rule
        cause = f'no rule matches the task "{task[:100]}"' if task else "no model was named"
        raise ModelError.of("not_found", f"{cause}. Name one as provider/model, or set router.default.")

    def _options(self, names: list[str], request: ChatRequest) -> list[Option]:
        distinct: dict[str, Option] = {}
        for name in names:
            for option in options_of(self.names.resolve(name), request):
                distinct.setdefault(option.name, option)
        options = list(distinct.values())
        if request.api_key:  # a key belongs to one provider, and must never be shown to another
            owner = next(leaves(self.names.resolve(names[0]))).name.partition("/")[0]
            options = [option for option in options if option.provider == owner]
        first = next((option.target for option in options if option.target), None)
        for option in options:
            if first and option.request.extra and option.target:
                option.request = option.request.replace(extra=scoped(option.request.extra, first, self.names.providers))
        return options
