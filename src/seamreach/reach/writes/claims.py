"""The ledger's table. Any number of processes share it, so each step is a unique insert or a compare-and-set.

A write is `running`, and then `ok`, `failed` or `unknown`. Until `busy_until`, the process that claimed it may still
be sending it or, once it is `ok`, handing the result to its caller. A write holds identical ones back until it
has failed, or its agent has been told that it succeeded.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from seamreach.core.store import SingleStatement, Transaction
from seamreach.reach.writes import approvals
from seamreach.reach.writes.intent import Key

GRACE_S = 5.0
"""How long after its deadline a write may still be settled by its own process."""
HANDOVER_S = 2.0
HOLD_S = 300.0
"""For this long, a result that its caller never got is the answer to an identical call."""

State = Literal["running", "unknown", "ok", "failed"]


class Write(NamedTuple):
    """A row of the ledger: one write, and what became of it."""

    id: str
    request_id: str
    fingerprint: str
    action: str
    state: State
    outcome: str | None
    """As JSON: the result if it is `ok`, and otherwise the error."""
    claimed_at: float
    busy_until: float
    ended_at: float | None
    settled_by: str | None
    hold: str | None
    told_to: str | None
    is_exact: int

    def state_at(self, now: float) -> State:
        return "unknown" if self.state == "running" and now > self.busy_until else self.state

    def is_recent_at(self, now: float) -> bool:
        return self.ended_at is None or now < self.ended_at + HOLD_S


@dataclass(slots=True)
class Claim:
    """This process's claim to send one write."""

    key: Key
    id: str
    action: str
    intent: str
    deadline: float
    """On the wall clock, which other processes share."""
    repeat: bool
    needs_approval: bool
    approval: str | None = None
    """The approval that `take` used. It is set before the commit, which may end in doubt."""


class NotApproved(Exception):
    """Another call used the approval first."""


_ALL = f"SELECT {', '.join(Write._fields)} FROM writes"
# The `||` rules out the primary key, on which a young PostgreSQL table would have all of an agent's writes read.
_HOLDING = "tenant || '' = $1 AND agent || '' = $2 AND fingerprint = $3 AND hold IS NOT NULL"
SELECT = f"{_ALL} WHERE tenant = $1 AND agent = $2"
RELATED = f"{SELECT} AND request_id = $4 UNION ALL {_ALL} WHERE {_HOLDING}"
_OWN = "tenant = $1 AND agent = $2 AND request_id = $3 AND id = $4"
_INSERT = (
    "INSERT INTO writes (tenant, agent, fingerprint, request_id, id, hold, action, intent, claimed_at, busy_until,"
    " state, is_exact) SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, 'running', 1 WHERE {}"
    " ON CONFLICT DO NOTHING RETURNING id"
)
_CLAIM_AGAIN = _INSERT.format("TRUE")
_CLAIM = _INSERT.format(f"NOT EXISTS (SELECT 1 FROM writes WHERE {_HOLDING})")


def obstacle(writes: Sequence[Write], key: Key, *, repeat: bool) -> Write | None:
    """Among the writes that `RELATED` finds, the one that this call must not be sent after."""
    now = time.time()
    same_id = [write for write in writes if write.request_id == key.request_id]
    if same_id or repeat:
        return next(iter(same_id), None)
    holding = [write for write in writes if write.is_recent_at(now) or write.told_to in (None, key.request_id)]
    return min(holding, key=lambda write: write.ended_at is not None, default=None)


def take(claim: Claim) -> Transaction[Write | None]:
    """Inserts the claim, or else returns the earlier write that is in its way."""
    key, hold = claim.key, claim.id if claim.repeat else ""
    values = (*key, claim.id, hold, claim.action, claim.intent, time.time(), claim.deadline + GRACE_S)
    while not (yield _CLAIM_AGAIN if claim.repeat else _CLAIM, values):
        if earlier := obstacle([Write(*row) for row in (yield RELATED, key)], key, repeat=claim.repeat):
            return earlier
        over = "ended_at <= $4 AND told_to IS NOT NULL"
        yield f"UPDATE writes SET hold = NULL WHERE {_HOLDING} AND {over}", (*key[:3], time.time() - HOLD_S)
    if claim.needs_approval:
        claim.approval = yield from approvals.use(key)
        if claim.approval is None:
            raise NotApproved
    return None


def give_back(claim: Claim) -> Transaction[None]:
    """Removes the claim of a write that was never sent, and returns its approval."""
    removed = yield f"DELETE FROM writes WHERE {_OWN} AND ended_at IS NULL RETURNING id", _own(claim)
    if removed and claim.approval:
        yield from approvals.give_back(claim.key, claim.approval)


def withdraw(claim: Claim) -> Transaction[None]:
    """Removes a claim whose commit is in doubt. The commit may still be landing, and only an insert waits for it."""
    never_landed = yield (
        "INSERT INTO writes (tenant, agent, fingerprint, request_id, id, action, claimed_at, busy_until, state)"
        " VALUES ($1, $2, $3, $4, $5, $6, 0, 0, 'running') ON CONFLICT DO NOTHING RETURNING id",
        (*claim.key, claim.id, claim.action),
    )
    yield from give_back(replace(claim, approval=None) if never_landed else claim)


def succeed(claim: Claim, result: str, *, caller_gone: bool) -> Transaction[None]:
    """Stores the result. The hold stays until `release`, as the result may yet fail to reach its caller."""
    now = time.time()
    changes = "state = 'ok', outcome = $5, ended_at = $6, busy_until = $7, intent = NULL"
    values = (*_own(claim), result, now, now if caller_gone else now + HANDOVER_S)
    yield SingleStatement(f"UPDATE writes SET {changes} WHERE {_OWN} AND ended_at IS NULL", values)


def fail(claim: Claim, problem: str) -> Transaction[None]:
    changes = "state = 'failed', outcome = $5, ended_at = $6, hold = NULL, intent = NULL"
    yield f"UPDATE writes SET {changes} WHERE {_OWN} AND ended_at IS NULL", (*_own(claim), problem, time.time())


def mark_unknown(claim: Claim, problem: str, announcement: Transaction[None]) -> Transaction[None]:
    """Marks a write as unknown and announces it, unless upkeep has already found it abandoned and done so."""
    if (yield f"UPDATE writes SET state = 'unknown' WHERE {_OWN} AND state = 'running' RETURNING id", _own(claim)):
        yield from announcement
    yield f"UPDATE writes SET outcome = $5 WHERE {_OWN} AND ended_at IS NULL", (*_own(claim), problem)


def hand_over(undelivered: Sequence[Claim]) -> Transaction[None]:
    """Restarts the handover time of writes whose results have waited for the rest of their batch."""
    for claim in undelivered:
        yield f"UPDATE writes SET busy_until = $5 WHERE {_OWN}", (*_own(claim), time.time() + HANDOVER_S)


def release(answered: Sequence[Claim]) -> Transaction[None]:
    """Ends the holds of writes whose callers have the results, so an identical write is now a new one."""
    sql = f"UPDATE writes SET hold = NULL WHERE {_OWN}"
    for claim in answered:
        yield SingleStatement(sql, _own(claim)) if len(answered) == 1 else (sql, _own(claim))


def adopt(key: Key, first: Write) -> Transaction[None]:
    """Ties a new request id to the result of an identical write, so that it is not sent once the hold has ended."""
    yield (
        "INSERT INTO writes (tenant, agent, fingerprint, request_id, id, action, outcome, claimed_at, busy_until,"
        " ended_at, state, is_exact) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $8, $8, 'ok', 1) ON CONFLICT DO NOTHING",
        (*key, first.id, first.action, first.outcome, time.time()),
    )


def tell(key: Key, first: Write) -> Transaction[None]:
    """Notes that the call with `key` was told of `first`, whose hold may now end."""
    values = key.tenant, key.agent, first.request_id, first.id, key.request_id
    yield SingleStatement(f"UPDATE writes SET told_to = $5 WHERE {_OWN} AND told_to IS NULL", values)


def _own(claim: Claim) -> tuple[str, ...]:
    return claim.key.tenant, claim.key.agent, claim.key.request_id, claim.id
