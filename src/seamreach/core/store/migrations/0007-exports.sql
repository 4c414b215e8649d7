-- A finished export, and whose it is. Its bytes are in the data folder under the same id or, in a cluster, in pieces.
CREATE TABLE exports (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    action TEXT NOT NULL,
    format TEXT NOT NULL,
    size BIGINT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX exports_by_expiry ON exports (expires_at);
CREATE TABLE export_pieces (
    id TEXT NOT NULL,
    start BIGINT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    bytes BYTEA NOT NULL,
    PRIMARY KEY (id, start)
);
CREATE INDEX export_pieces_by_expiry ON export_pieces (expires_at);
