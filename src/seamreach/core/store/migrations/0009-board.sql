CREATE TABLE board (
    name TEXT PRIMARY KEY,
    digest TEXT NOT NULL,
    expires_at DOUBLE PRECISION NOT NULL,
    value TEXT NOT NULL
);
