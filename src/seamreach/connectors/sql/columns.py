"""How a query uses sensitive columns: which uses to refuse, and whether it can reach one without naming it."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from sqlglot import exp

from seamreach.connector_api import SensitiveFields
from seamreach.connectors.sql.dialects import CLICKHOUSE, POSTGRES
from seamreach.connectors.sql.statement import refusal
from seamreach.connectors.sql.syntax import Query, unresolved


def check_names(query: Query, sensitive: SensitiveFields) -> None:
    """A refused column may not be named. A masked one may be selected as it is, under any name, and nothing more."""
    masked = _aliases_of_sensitive(query, sensitive)
    for node in query.tree.find_all(exp.Column, exp.Identifier, exp.JSONPathKey):
        if not _names_a_field(node):
            continue
        rule = sensitive.rule_for(node.name)
        if rule == "refuse":
            raise refusal("sensitive", f'This agent may not use the column "{node.name[:80]}". Leave it out.')
        if (rule or node.name.casefold() in masked) and not (isinstance(node, exp.Column) and _is_selected(node)):
            uses = "It can be selected as it is, but not used in a condition, a join, an order or an expression."
            raise refusal("sensitive", f'The column "{node.name[:80]}" is masked for this agent. {uses}')


def masked_names(query: Query, sensitive: SensitiveFields, shapes: Iterable[Iterable[str]]) -> list[str]:
    """Those that the query selects. Each must be a table's column, since a field inside a value cannot be replaced."""
    values = {name.casefold() for shape in shapes for name in shape}
    values |= {alias.alias.casefold() for alias in query.tree.find_all(exp.Alias)}
    sources = {source.alias_or_name.casefold() for source in query.tree.find_all(exp.Table, exp.Subquery)} - values
    found = [column for column in query.tree.find_all(exp.Column) if sensitive.rule_for(column.name)]
    for column in found:
        if query.dialect is CLICKHOUSE and column.table and column.table.casefold() not in sources:
            raise unresolved(f'"{column.name[:80]}" is masked, and may be a field of another value. Select that whole')
    return [column.name for column in found]


def check_whole_rows(query: Query, table: exp.Table, refused: Collection[str]) -> None:
    """`refused` are the table's columns that may not be used, even without their names."""
    stars = (star.parent for star in query.tree.find_all(exp.Star))
    passed = any(isinstance(star, exp.Column) and star.table.casefold() == table.alias_or_name.casefold()
                 and not isinstance(star.parent, exp.Select | exp.Count) for star in stars)  # fmt: skip
    if refused and query.dialect is POSTGRES and (passed or _is_used_as_value(query, table)):
        message = f'A whole row of {table.name} holds "{min(refused)}", which this agent may not see.'
        raise refusal("sensitive", f"{message} Select other columns by name.")


def reaches_sensitive(query: Query, table: exp.Table, columns: Collection[str], sensitive: SensitiveFields) -> bool:
    """False only if the query can read no more of `table` than the harmless columns that it names."""
    known, alias = {column.casefold() for column in columns}, table.alias_or_name.casefold()
    for node in query.tree.walk():
        if isinstance(node, exp.Join) and node.method == "NATURAL":
            raise unresolved("a NATURAL join may compare sensitive columns. Join with ON or USING")
        if isinstance(node, exp.Columns | exp.Apply | exp.Dot) or (
            isinstance(node, exp.Star) and node.parent.key != "count"  # type: ignore[union-attr]
        ):
            return True
        if isinstance(node, exp.Column) and (
            sensitive.rule_for(node.name) or (node.table.casefold() == alias and node.name.casefold() not in known)
        ):
            return True  # PostgreSQL reads t.f as f(t)
    in_brackets = isinstance(table.find_ancestor(exp.Select, exp.Subquery), exp.Subquery)  # and so may be renamed
    return in_brackets or bool(table.alias_column_names) or _is_used_as_value(query, table)


def sensitive_outputs(query: Query, sensitive: SensitiveFields) -> Mapping[int, tuple[str, str]]:
    """For each column of the result that is made from a sensitive one: that one's name, and its rule."""
    origins = _aliases_of_sensitive(query, sensitive)
    found, pending = {}, [query.tree]
    while pending:
        if isinstance(node := pending.pop().unnest(), exp.SetOperation):
            pending += [node.left, node.right]
            continue
        selected = (node.args.get("returning") or node).expressions
        stars = [position for position, each in enumerate(selected) if each.is_star]
        for position, each in enumerate(selected):
            for column in each.find_all(exp.Column):
                origin = origins.get(column.name.casefold(), column.name)
                if rule := sensitive.rule_for(origin):
                    if stars and stars[0] < position < stars[-1]:
                        raise unresolved(f'"{origin}" stands between two stars. An operator must name the columns')
                    found[position - len(selected) if stars and position > stars[0] else position] = origin, rule
        if stars and origins:
            raise unresolved("a star may hide a renamed sensitive column. An operator must name the columns")
    return found


def _aliases_of_sensitive(query: Query, sensitive: SensitiveFields) -> dict[str, str]:
    """Each other name that the query gives to a sensitive column. One name stands for it in every scope."""
    renames = defaultdict(list)
    for alias in query.tree.find_all(exp.Alias):
        for column in alias.this.find_all(exp.Column):
            renames[column.name.casefold()].append(alias.alias.casefold())
    for listed in query.tree.find_all(exp.TableAlias):
        if listed.columns and isinstance(inner := listed.parent.this, exp.Query):
            for selected, name in zip(inner.selects, listed.columns, strict=False):
                for column in selected.find_all(exp.Column):
                    renames[column.name.casefold()].append(name.name.casefold())
    origins: dict[str, str] = {}
    pending = [(name, name) for name in renames if sensitive.rule_for(name)]
    while pending:
        name, origin = pending.pop()
        origins |= (new := {alias: origin for alias in renames[name] if alias not in origins})
        pending += new.items()
    return {alias: origin for alias, origin in origins.items() if not sensitive.rule_for(alias)}


def _names_a_field(node: Any) -> bool:
    if not isinstance(node, exp.Identifier):
        return not isinstance(node.parent, exp.Star)  # * EXCEPT (ssn)
    return not isinstance(node.parent, exp.Column | exp.Table | exp.TableAlias | exp.Alias)


def _is_selected(column: Any) -> bool:
    node = column.parent if isinstance(column.parent, exp.Alias) else column
    if not isinstance(node.parent, exp.Select) or node.arg_key != "expressions":
        return False
    node = node.parent
    while isinstance(node.parent, exp.Subquery | exp.SetOperation):
        node = node.parent
    holder = node.parent.parent if isinstance(node.parent, exp.Alias) else node.parent
    return holder is None or isinstance(holder, exp.Select | exp.From | exp.Join | exp.CTE | exp.Lateral)


def _is_used_as_value(query: Query, table: exp.Table) -> bool:
    name = table.alias_or_name.casefold()
    return any(
        identifier.name.casefold() == name
        and not isinstance(identifier.parent, exp.Table | exp.TableAlias | exp.Alias)
        and identifier.arg_key not in ("table", "db")
        for identifier in query.tree.find_all(exp.Identifier)
    )
