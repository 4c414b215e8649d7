-- An agent's session log: one JSON entry a row, counted from 0. The primary key admits one writer at each position.
CREATE TABLE session_entries (
    session TEXT NOT NULL,
    position BIGINT NOT NULL,
    entry TEXT NOT NULL,
    written_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (session, position)
);
