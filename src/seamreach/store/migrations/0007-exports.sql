-- A finished export, and whose it is. Its file is in the data folder, under the same id.
CREATE TABLE exports (
    id TEXT PRIMARY KEY,
    tenant TEXT NOT NULL,
    agent TEXT NOT NULL,
    action TEXT NOT NULL,
    format TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL
);
CREATE INDEX exports_by_expiry ON exports (expires_at);
