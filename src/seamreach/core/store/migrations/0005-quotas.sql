CREATE TABLE quotas (
    counter TEXT PRIMARY KEY,
    ends_at DOUBLE PRECISION NOT NULL,
    debited BIGINT NOT NULL DEFAULT 0,
    drawn DOUBLE PRECISION NOT NULL DEFAULT 0,
    refilled_at DOUBLE PRECISION NOT NULL DEFAULT 0,
    warned INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX quotas_by_end ON quotas (ends_at);
CREATE TABLE quota_leases (
    counter TEXT NOT NULL,
    lease TEXT NOT NULL,
    ends_at DOUBLE PRECISION NOT NULL,
    held BIGINT NOT NULL,
    recalled_at DOUBLE PRECISION,
    PRIMARY KEY (counter, lease)
);
CREATE INDEX quota_leases_by_recall ON quota_leases (recalled_at) WHERE recalled_at IS NOT NULL;
