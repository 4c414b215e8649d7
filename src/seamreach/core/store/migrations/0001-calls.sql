CREATE TABLE calls (
    ended_at DOUBLE PRECISION NOT NULL,
    request_id TEXT NOT NULL,
    trace_id TEXT,
    kind TEXT NOT NULL,
    tenant TEXT,
    agent TEXT,
    action TEXT,
    outcome TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX calls_by_request ON calls (request_id, ended_at);
CREATE INDEX calls_by_trace ON calls (trace_id, ended_at) WHERE trace_id IS NOT NULL;
CREATE INDEX calls_by_time ON calls (ended_at);
-- These three also hold the fields that a search may add, so that it reads no record which it will not show.
CREATE INDEX calls_by_agent ON calls (agent, ended_at, action, outcome);
CREATE INDEX calls_by_action ON calls (action, ended_at, agent, outcome);
CREATE INDEX calls_by_outcome ON calls (outcome, ended_at, agent, action) WHERE outcome <> 'ok';
CREATE INDEX calls_by_operators ON calls (ended_at) WHERE kind = 'operator';
-- The latest batch of each process that writes records, so that one whose commit was in doubt is not stored twice.
CREATE TABLE call_batches (
    writer TEXT PRIMARY KEY,
    batch BIGINT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL
);
-- Totals of the records. `grain` is in seconds, and `under_N` counts the calls in the Nth band of latency.
CREATE TABLE activity (
    grain INTEGER NOT NULL,
    at BIGINT NOT NULL,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    kind TEXT NOT NULL,
    system TEXT NOT NULL,
    name TEXT NOT NULL,
    outcome TEXT NOT NULL,
    end_user TEXT NOT NULL,
    shard INTEGER NOT NULL,
    calls BIGINT NOT NULL,
    duration_ms DOUBLE PRECISION NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cost_usd DOUBLE PRECISION NOT NULL,
    unpriced BIGINT NOT NULL,
    under_0 BIGINT NOT NULL,
    under_1 BIGINT NOT NULL,
    under_2 BIGINT NOT NULL,
    under_3 BIGINT NOT NULL,
    under_4 BIGINT NOT NULL,
    under_5 BIGINT NOT NULL,
    under_6 BIGINT NOT NULL,
    under_7 BIGINT NOT NULL,
    under_8 BIGINT NOT NULL,
    under_9 BIGINT NOT NULL,
    PRIMARY KEY (grain, at, tenant, agent, kind, system, name, outcome, end_user, shard)
);
