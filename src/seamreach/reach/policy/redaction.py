"""Which secrets are removed from what is kept about a call."""

from seamreach.core.errors import KeyPath
from seamreach.governance.access.callers import Caller
from seamreach.governance.audit.redaction import RecordRedaction
from seamreach.reach.resources import Resources


def redaction(caller: Caller | None, resources: Resources, system: KeyPath = ()) -> RecordRedaction:
    """Every strong secret, and the weak ones of the caller and of one system: by default, that of `resources`."""
    shared = resources.secrets.redactor
    if caller is None:
        return RecordRedaction(shared.redact_strong, shared.redact)
    strong, weak, own = shared.redact_strong, shared.redact_weak, caller.redactor.redact_strong
    system, agent = system or shared.system, ("agents", caller.name)
    return RecordRedaction(lambda text: own(strong(text)), lambda text: weak(weak(own(strong(text)), system), agent))
