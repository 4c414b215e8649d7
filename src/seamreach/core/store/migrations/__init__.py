"""The store's tables. To change them, add a `.sql` file here; never edit one that has been released."""

from importlib.resources import files

from seamreach.core.store import StoreError, Transaction

MIGRATIONS: dict[str, list[str]] = {
    file.name.removesuffix(".sql"): [part for part in file.read_text("utf-8").split(";\n") if part.strip()]
    for file in sorted(files(__name__).iterdir(), key=lambda file: file.name)
    if file.name.endswith(".sql")
}


def migrate() -> Transaction[None]:
    """Brings the tables up to date. The store must hold its write lock throughout, as others may be starting too."""
    yield "CREATE TABLE IF NOT EXISTS migrations (version TEXT PRIMARY KEY)", ()
    applied = {version for (version,) in (yield "SELECT version FROM migrations", ())}
    if unknown := applied - MIGRATIONS.keys():
        raise StoreError(
            f"the store was written by a newer seamreach (it has migration {max(unknown)}), and was left as it is. "
            "Upgrade seamreach, or use another store."
        )
    for version, statements in MIGRATIONS.items():
        if version not in applied:
            for statement in statements:
                yield statement, ()
            yield "INSERT INTO migrations (version) VALUES ($1)", (version,)
