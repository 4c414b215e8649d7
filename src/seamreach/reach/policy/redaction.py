"""Which secrets are removed from what is kept about a call."""

from seamreach.governance.access.callers import Caller
from seamreach.governance.audit.redaction import RecordRedaction
from seamreach.reach.resources import Resources


def redaction(caller: Caller | None, resources: Resources) -> RecordRedaction:
    """Every strong secret, and the weak ones of the caller and of the connector that `resources` are for."""
    shared = resources.secrets.redactor
    if caller is None:
        return RecordRedaction(shared.redact_strong, shared.redact)
    own, agent = caller.redactor.redact_strong, ("agents", caller.name)
    return RecordRedaction(
        lambda text: own(shared.redact_strong(text)), lambda text: shared.redact_weak(own(shared.redact(text)), agent)
    )
