"""All of an agent's policies for one action, taken together. Each of them must be met."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from seamreach.core.config import Patterns
from seamreach.governance.access.callers import Caller
from seamreach.governance.access.policies import PolicySettings
from seamreach.reach.policy.sensitive import SensitiveFields


class Rules:
    def __init__(self, policies: Sequence[PolicySettings]) -> None:
        self.policies = policies
        self.approval = any(policy.approval for policy in policies)
        self.max_result_bytes = min(filter(None, (policy.max_result_bytes for policy in policies)), default=None)
        # The agent's own policies come before its roles', and win.
        self.fixed = {name: value for policy in reversed(policies) for name, value in policy.fixed.items()}
        self.sensitive = SensitiveFields(
            refuse=(name for policy in policies for name in policy.sensitive.refuse),
            mask=(name for policy in policies for name in policy.sensitive.mask),
        )


_NO_RULES = Rules([])


def rules_for(caller: Caller, action: str) -> Rules:
    return _gather(caller, action) if caller.policies else _NO_RULES


def takes(schema: Mapping[str, Any], parameter: str) -> bool:
    """Whether an action with this schema might accept the parameter."""
    return (
        parameter in schema.get("properties", ())
        or schema.get("additionalProperties") is not False
        or "patternProperties" in schema
    )


@lru_cache(maxsize=4096)
def _gather(caller: Caller, action: str) -> Rules:
    return Rules([policy for policy in caller.policies if action in Patterns(policy.actions)])
