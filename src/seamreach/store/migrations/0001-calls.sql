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
