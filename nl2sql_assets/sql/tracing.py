"""Where each stored column comes from, by sqlglot's lineage. Where that would guess, the query is given a NULL."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

from sqlglot import exp
from sqlglot.lineage import Node, lineage
from sqlglot.optimizer.qualify_columns import qualify_columns, quote_identifiers
from sqlglot.optimizer.qualify_tables import qualify_tables
from sqlglot.optimizer.scope import Scope, build_scope, find_all_in_scope, traverse_scope

from nl2sql_assets.sql.implied_schema import UNLISTED, ImpliedSchema, Output, Table, sources_of, table_parts

SourceColumns = frozenset[tuple[Table, str]]
# We store a second `id` as id_2. SQLite calls it id:1.
_REPEAT = re.compile(r"(_\d+|:[^\W_]+)+$")


def trace_columns(
    query: exp.Query, dialect: str | None, stored: Sequence[str], known: Mapping[Table, Sequence[str]]
) -> list[SourceColumns]:
    """Changes the query, whose names must already be folded as those of `stored` and `known` are."""
    dialect = f"{dialect or ''}, normalization_strategy=case_sensitive"
    schema = ImpliedSchema(traverse_scope(query), known, dialect)
    given_names = _given_names(stored, schema.result)
    schema.learn_from_result(stored, given_names)
    # A name that fits no known column stays as it is, and gets no origin.
    qualify_tables(query, dialect=dialect)
    qualify_columns(query, schema, expand_alias_refs=False, allow_partial_qualification=True)
    quote_identifiers(query)
    for scope in traverse_scope(query):
        if isinstance(scope.expression, exp.SetOperation):
            _align(scope.expression)
    positions = _positions(query.selects, stored, given_names)
    # Lineage goes by name, and a result may repeat one.
    for position, item in enumerate(query.selects):
        item.replace(exp.alias_(item.unalias(), str(position), copy=False))
    for scope in traverse_scope(query):
        _blank_guesses(scope, schema)
    nodes = lineage(None, query, schema, dialect=dialect, scope=build_scope(query), trim_selects=False, copy=False)
    return [frozenset() if position is None else _source_columns(nodes[str(position)]) for position in positions]


def _given_names(stored: Sequence[str], outputs: list[Output]) -> set[str]:
    """The stored names that are surely the query's own. Beside an `id`, an `id_2` may be a second `id`."""
    stems = Counter(_REPEAT.sub("", name) for name in stored)
    unsure = {stem for stem in stored if stems[stem] > 1}
    listed = [output for output in outputs if isinstance(output, str)]
    if len(outputs) - len(listed) == 1:
        # One table has no name twice.
        unsure &= {_REPEAT.sub("", name) for name in listed}
    return {name for name in stored if _REPEAT.sub("", name) not in unsure}


def _positions(items: Sequence[exp.Expr], stored: Sequence[str], given_names: set[str]) -> list[int | None]:
    """Each stored column's place in the select list: counted from either end where that is certain, else by name."""
    placed = {place: place for place in range(_certain_places(items))}
    for back in range(1, _certain_places(items[::-1]) + 1):
        placed[len(stored) - back] = len(items) - back
    if not all(0 <= at < len(stored) and _may_be_named(items[place], stored[at]) for at, place in placed.items()):
        placed = {}
    counts = Counter(item.output_name for item in items)
    places = {item.output_name: place for place, item in enumerate(items)}
    by_name = {name: places[name] for name in given_names if counts[name] == 1}
    return [placed.get(at, by_name.get(name)) for at, name in enumerate(stored)]


def _may_be_named(item: exp.Expr, name: str) -> bool:
    """Engines differ in where they put a USING's keys. They name expressions in their own ways, and cut names short."""
    return not isinstance(item.unalias(), exp.Column) or name.startswith(item.output_name[:60])


def _certain_places(items: Sequence[exp.Expr]) -> int:
    for place, item in enumerate(items):
        if item.is_star or item.output_name in UNLISTED:
            return place
    return len(items)


def _align(operation: exp.SetOperation) -> None:
    """Leaves on the right side only the columns that surely lie beneath the left side's."""
    left, right = operation.left.selects, operation.right.selects
    beneath = {place: place for place in range(min(_certain_places(left), _certain_places(right)))}
    if isinstance(operation, exp.Except):
        beneath = {}
    elif operation.args.get("by_name"):
        named = {item.output_name: place for place, item in enumerate(right)}
        beneath = {place: named[item.output_name] for place, item in enumerate(left) if item.output_name in named}
    for branch in operation.right.walk(prune=lambda node: isinstance(node, exp.Select | exp.With)):
        if isinstance(branch, exp.Select):
            items = [branch.selects[beneath[place]] if place in beneath else exp.null() for place in range(len(left))]
            branch.set("expressions", items)


def _blank_guesses(scope: Scope, schema: ImpliedSchema) -> None:
    if not isinstance(scope.expression, exp.Select):
        return
    listed = {alias: _listed_names(source, schema) for alias, source in sources_of(scope).items()}
    # sqlglot writes a USING key as the COALESCE of both sides, which only that of a full join is.
    one_sided = {join.alias_or_name for join in scope.find_all(exp.Join) if join.meta.get("key_is_left")}
    names = Counter(scope.expression.named_selects)
    for item in scope.expression.selects:
        for column in list(find_all_in_scope(item, exp.Column, exp.Exists)):
            is_known = isinstance(column, exp.Column) and column.name in listed.get(column.table, ())
            is_unused_key = column.text("table") in one_sided and isinstance(column.parent, exp.Coalesce)
            if not is_known or is_unused_key or names[item.output_name] > 1:
                column.replace(exp.null())


def _listed_names(source: exp.Expr | Scope, schema: ImpliedSchema) -> set[str]:
    """For any other name, sqlglot would credit every column that the source mentions."""
    if isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
        return set(schema.column_names(source))
    if isinstance(source, Scope) and isinstance(source.expression, exp.Query) and not source.expression.is_star:
        return set(source.expression.named_selects)
    return set()


def _source_columns(node: Node) -> SourceColumns:
    origins = set()
    for leaf in node.walk():
        if isinstance(leaf.source, exp.Table) and leaf.name != "*":
            origins.add((table_parts(leaf.source), exp.to_column(leaf.name).name))
    return frozenset(origin for origin in origins if origin[1] not in UNLISTED)
