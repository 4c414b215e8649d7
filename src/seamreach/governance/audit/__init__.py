"""One record for every call, to a system or to a model."""

from seamreach.governance.audit.log import AuditLog, insertion
from seamreach.governance.audit.records import AttemptRecord, Decision, McpRequest, ModelUse, Record, new_request_id
from seamreach.governance.audit.redaction import redact_json

__all__ = [
    "AttemptRecord",
    "AuditLog",
    "Decision",
    "McpRequest",
    "ModelUse",
    "Record",
    "insertion",
    "new_request_id",
    "redact_json",
]
