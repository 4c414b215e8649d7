-- `hold` is set while a write keeps identical ones back: '' for an ordinary write, so that the unique index admits
-- one, and its own id for a deliberate repeat. `ended_at` stays empty while the outcome is unknown.
CREATE TABLE writes (
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    request_id TEXT NOT NULL,
    id TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    hold TEXT,
    state TEXT NOT NULL,
    action TEXT NOT NULL,
    intent TEXT,
    outcome TEXT,
    claimed_at DOUBLE PRECISION NOT NULL,
    busy_until DOUBLE PRECISION NOT NULL,
    ended_at DOUBLE PRECISION,
    settled_by TEXT,
    PRIMARY KEY (tenant, agent, request_id)
);
CREATE UNIQUE INDEX writes_holding ON writes (tenant, agent, fingerprint, hold) WHERE hold IS NOT NULL;
CREATE INDEX writes_by_end ON writes (ended_at, claimed_at);
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    intent TEXT NOT NULL,
    asked_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    decided_by TEXT,
    note TEXT
);
CREATE UNIQUE INDEX approvals_unused ON approvals (tenant, agent, fingerprint) WHERE state <> 'used';
CREATE INDEX approvals_waiting ON approvals (asked_at) WHERE state = 'waiting';
CREATE INDEX approvals_by_expiry ON approvals (expires_at);
