CREATE TABLE registrations (
    connector TEXT NOT NULL,
    instance TEXT NOT NULL,
    position INTEGER NOT NULL,
    event TEXT NOT NULL,
    happened_at DOUBLE PRECISION NOT NULL,
    registration TEXT NOT NULL,
    PRIMARY KEY (connector, instance, position)
);
CREATE INDEX registrations_by_time ON registrations (connector, happened_at);
CREATE INDEX registrations_by_age ON registrations (happened_at);
