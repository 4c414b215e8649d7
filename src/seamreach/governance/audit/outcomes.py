"""Whose doing an outcome was. A caller's mistakes must not read as a system's failures."""

from typing import Literal

from seamreach.governance.audit.records import ModelUse, Record

Blame = Literal["ok", "mistake", "held", "failed"]

_MISTAKES = (
    "invalid_request", "invalid_params", "unauthenticated", "denied", "policy_violation", "action_not_found",
    "not_found", "request_conflict", "too_large", "upstream_rejected", "context_overflow", "content_filter",
)  # fmt: skip
_HELD = (
    "budget", "budget_exhausted", "rate_limited", "approval_required", "in_progress", "cancelled", "skipped", "dry_run",
)  # fmt: skip
_BLAME: dict[str, Blame] = {"ok": "ok", **dict.fromkeys(_MISTAKES, "mistake"), **dict.fromkeys(_HELD, "held")}


def blame(outcome: str) -> Blame:
    """`held` is for a call that a limit, a person or its own caller stopped."""
    return _BLAME.get(outcome, "failed")


def codes_of(*blames: Blame) -> list[str]:
    """`failed` has no list: it is every other code."""
    return [code for code, own in _BLAME.items() if own in blames]


def counted_name(record: Record) -> tuple[str, str]:
    """The system, and the action or model, to count a call under. A name that a caller made up counts as none."""
    if not isinstance(use := record.model, ModelUse):
        return (record.system, record.action or "") if record.system else ("", "")
    if use.answered_by is None or record.outcome == "not_found":
        return "", ""
    return use.answered_by.partition("/")[0], use.answered_by
