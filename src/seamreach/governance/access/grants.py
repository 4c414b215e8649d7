"""What an agent may call: nothing unless a grant allows it, and nothing that a grant denies."""

from collections.abc import Iterable, Sequence
from typing import get_args

from seamreach.core.config import Patterns
from seamreach.governance.access.settings import Effect, GrantSettings


class Grants:
    def __init__(self, *, allow: Sequence[str | GrantSettings], deny: Sequence[str | GrantSettings]) -> None:
        self._allow = {effect: Patterns(_patterns(allow, effect)) for effect in get_args(Effect)}
        self._deny = {effect: Patterns(_patterns(deny, effect)) for effect in get_args(Effect)}

    def permit(self, action: str, effect: Effect) -> bool:
        return action in self._allow[effect] and not self.forbid(action, effect)

    def forbid(self, action: str, effect: Effect) -> bool:
        return action in self._deny[effect]


def _patterns(grants: Iterable[str | GrantSettings], effect: Effect) -> Iterable[str]:
    for grant in grants:
        if isinstance(grant, str):
            yield grant
        elif not grant.effect or effect in grant.effect:
            yield from grant.actions
