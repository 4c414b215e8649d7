-- An announcement stays here until the webhook has taken it. A process that is posting one moves its `due_at` ahead.
CREATE TABLE announcements (
    id TEXT PRIMARY KEY,
    event TEXT NOT NULL,
    body TEXT NOT NULL,
    made_at DOUBLE PRECISION NOT NULL,
    due_at DOUBLE PRECISION NOT NULL,
    attempts INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX announcements_in_turn ON announcements (attempts, made_at);
CREATE INDEX announcements_by_age ON announcements (made_at);
-- `told_to` is the first request id that was told of a write whose own caller never got its result.
ALTER TABLE writes ADD COLUMN told_to TEXT;
-- `is_exact` is 0 where the version that made the fingerprint rounded every number to a float.
ALTER TABLE writes ADD COLUMN is_exact INTEGER NOT NULL DEFAULT 0;
