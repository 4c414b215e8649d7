CREATE TABLE sealing_keys (
    purpose TEXT PRIMARY KEY,
    secret TEXT NOT NULL
);
CREATE TABLE reasoning (
    digest TEXT PRIMARY KEY,
    owner TEXT NOT NULL,
    sealed TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX reasoning_by_owner ON reasoning (owner, expires_at);
CREATE INDEX reasoning_by_expiry ON reasoning (expires_at);
