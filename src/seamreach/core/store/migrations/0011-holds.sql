-- Holds are found by fingerprint alone, so that no look-up of one can be planned on the primary key.
DROP INDEX writes_holding;
CREATE UNIQUE INDEX writes_holding ON writes (fingerprint, tenant, agent, hold) WHERE hold IS NOT NULL;
