"""What differs between the kinds of database, as data."""

import re
from dataclasses import dataclass


@dataclass(frozen=True, eq=False, kw_only=True)
class SqlDialect:
    """One kind of database: its driver, its syntax, and the queries that read its catalogue."""

    name: str
    """As sqlglot has it, and as the driver's module and its extra are named."""
    driver: str
    library: str
    quoted: str
    """A pattern for a string or a quoted name."""
    comment: str
    schema_of: str
    """Gives the schema in which the table `:name` is found when a query names none."""
    columns_of: str | None = None
    """Lists the columns of `{table}`, or `:name`, where `select *` would fail a role that is granted only some."""
    own_functions: str | None = None
    """Lists the functions written in the database, which can read any table."""
    effects: str = "(?!)"
    """A pattern for the words that act on the server, or its files, even in a read-only transaction."""
    in_nothing: tuple[str, str] = ("in ()", "not in ()")
    """How to write IN and NOT IN for an empty list. `{nulls}` is one NULL for each column on their left."""


_BLOCK = r"/\*.*?(?:\*/|\Z)"
_ESCAPED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""

SQLITE = SqlDialect(
    name="sqlite",
    driver="SqliteDriver",
    library="sqlite3",
    quoted=r"""'[^']*'|"[^"]*"|`[^`]*`|\[[^\]]*\]""",
    comment=rf"--[^\n]*|{_BLOCK}",
    schema_of="select 'main'",
    effects="load_extension|fts3_tokenizer",
)
POSTGRES = SqlDialect(
    name="postgres",
    driver="PostgresDriver",
    library="asyncpg",
    quoted=r"""[eE]'(?:[^'\\]|\\.|''|'\s*[\r\n]\s*')*+'|'[^']*'|"[^"]*"|\$(?P<tag>(?!\d)\w*)\$.*?\$(?P=tag)\$""",
    comment=rf"--[^\r\n]*|{_BLOCK}",
    schema_of="select nspname from pg_class c join pg_namespace n on n.oid = relnamespace "
    "where c.oid = to_regclass(:name)",
    columns_of="select attname from pg_attribute where attrelid = :name::text::regclass and attnum > 0 "
    "and not attisdropped order by attnum",
    own_functions="select proname from pg_proc p join pg_language l on l.oid = prolang "
    "where lanname not in ('c', 'internal') and pronamespace <> 'pg_catalog'::regnamespace "
    "and not exists (select from pg_depend where objid = p.oid and deptype = 'e')",
    effects=r"set_config|dblink\w*|lo_(?:import|export)|query_to_xml\w*|ts_stat|ts_rewrite|crosstab\d?|"
    r"pg_(?:terminate|cancel|reload|rotate|switch|promote|create|drop|copy|replication|logical|backup|wal_replay|log_"
    r"|stat_reset|stat_statements_reset|file_(?!settings)|read_|ls_|import)(?!slots\b)\w*",
    in_nothing=("= any('{{}}')", "<> all('{{}}')"),
)
MYSQL = SqlDialect(
    name="mysql",
    driver="MysqlDriver",
    library="asyncmy",
    quoted=rf"{_ESCAPED}|`[^`]*`",
    comment=rf"(?:--(?=[\x00-\x20\x7f]|\Z)|#)[^\n]*|{_BLOCK}",
    schema_of="select database()",
    columns_of="show columns from {table}",
    own_functions="select routine_name from information_schema.routines where routine_type = 'FUNCTION'",
    effects="outfile|dumpfile|load_file",
    in_nothing=("in (select {nulls} from dual where false)", "not in (select {nulls} from dual where false)"),
)
CLICKHOUSE = SqlDialect(
    name="clickhouse",
    driver="ClickHouseDriver",
    library="clickhouse_connect",
    quoted=rf"{_ESCAPED}|`(?:[^`\\]|\\.)*+`|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$",
    comment=rf"(?:--|//|#[ !])[^\n]*|{_BLOCK}",
    schema_of="select currentDatabase()",
    own_functions="select name from system.functions where create_query != ''",
    effects="outfile",
    in_nothing=("in (select {nulls} where 0)", "not in (select {nulls} where 0)"),
)

BY_SCHEME = {
    "sqlite": SQLITE,
    "postgresql": POSTGRES,
    "postgres": POSTGRES,
    "mysql": MYSQL,
    "mariadb": MYSQL,
    "clickhouse": CLICKHOUSE,
}


def dialect_of(url: str) -> SqlDialect | None:
    scheme = re.match(r"(\w+)://", url)
    return BY_SCHEME.get(scheme[1]) if scheme else None
