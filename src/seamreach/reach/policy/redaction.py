"""Which secrets are removed from what is kept about a call."""

from collections.abc import Callable

from seamreach.governance.access.callers import Caller
from seamreach.reach.resources import Resources


def redaction(caller: Caller | None, resources: Resources) -> Callable[[str], str]:
    shared = resources.secrets.redactor.redact
    return shared if caller is None else lambda text: caller.redactor.redact(shared(text))
