"""One record for every call, to a system or to a model."""

from seamreach.audit.log import AuditLog, insertion
from seamreach.audit.records import Attempt, Decision, McpRequest, ModelUse, Record, new_request_id
from seamreach.audit.redaction import redact_json

__all__ = [
    "Attempt",
    "AuditLog",
    "Decision",
    "McpRequest",
    "ModelUse",
    "Record",
    "insertion",
    "new_request_id",
    "redact_json",
]
