"""The store's tables. To change them, add a migration; never edit one that has been released."""

from seamreach.store.interface import StoreError, Transaction

MIGRATIONS: dict[str, list[str]] = {
    "0001-calls": [
        """CREATE TABLE calls (
            started_at DOUBLE PRECISION NOT NULL,
            request_id TEXT NOT NULL,
            trace_id TEXT,
            kind TEXT NOT NULL,
            tenant TEXT,
            agent TEXT,
            action TEXT,
            outcome TEXT NOT NULL,
            record TEXT NOT NULL
        )""",
        "CREATE INDEX calls_by_request ON calls (request_id)",
        "CREATE INDEX calls_by_trace ON calls (trace_id) WHERE trace_id IS NOT NULL",
        "CREATE INDEX calls_by_time ON calls (started_at)",
    ],
}


def migrate() -> Transaction[None]:
    """Brings the tables up to date. The store must hold its write lock throughout, as others may be starting too."""
    yield "CREATE TABLE IF NOT EXISTS migrations (version TEXT PRIMARY KEY)", ()
    applied = {version for (version,) in (yield "SELECT version FROM migrations", ())}
    if unknown := applied - MIGRATIONS.keys():
        raise StoreError(
            f"the store was written by a newer seamreach (it has migration {max(unknown)}), and was left as it is. "
            "Upgrade seamreach, or choose another folder with --data."
        )
    for version, statements in MIGRATIONS.items():
        if version not in applied:
            for statement in statements:
                yield statement, ()
            yield "INSERT INTO migrations (version) VALUES ($1)", (version,)
