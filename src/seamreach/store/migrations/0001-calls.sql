CREATE TABLE calls (
    started_at DOUBLE PRECISION NOT NULL,
    request_id TEXT NOT NULL,
    trace_id TEXT,
    kind TEXT NOT NULL,
    tenant TEXT,
    agent TEXT,
    action TEXT,
    outcome TEXT NOT NULL,
    record TEXT NOT NULL
);
CREATE INDEX calls_by_request ON calls (request_id);
CREATE INDEX calls_by_trace ON calls (trace_id) WHERE trace_id IS NOT NULL;
CREATE INDEX calls_by_time ON calls (started_at);
CREATE INDEX calls_by_agent ON calls (agent, started_at);
CREATE INDEX calls_by_action ON calls (action, started_at);
CREATE INDEX calls_by_outcome ON calls (outcome, started_at) WHERE outcome <> 'ok';
-- The latest batch of each process that writes records, so that one whose commit was in doubt is not stored twice.
CREATE TABLE call_batches (
    writer TEXT PRIMARY KEY,
    batch BIGINT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL
);
