-- One row for each id of a stored thing that a caller has been given. `digest` is a hash of the id.
-- `deployment` is NULL for an item that only the gateway holds. `content` is a sealed item, or a file's description.
CREATE TABLE stored_ids (
    digest TEXT NOT NULL,
    owner TEXT NOT NULL,
    kind TEXT NOT NULL,
    deployment TEXT,
    parent TEXT,
    tokens BIGINT NOT NULL,
    content TEXT,
    made_at DOUBLE PRECISION NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (digest, owner, kind)
);
CREATE INDEX stored_ids_by_parent ON stored_ids (owner, parent, made_at) WHERE parent IS NOT NULL;
CREATE INDEX stored_ids_by_expiry ON stored_ids (expires_at);
