"""Following a query's output columns back to its tables' columns, as far as its text proves.

sqlglot's own lineage wants every table's schema. Without one it credits a column under `*` to all the tables.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile

from sqlglot import exp

Table = tuple[str, ...]
Origins = frozenset[tuple[Table, str]]
# We store a second `id` as id_2. SQLite calls it id:1, and polars id:table.
_REPEAT = r"(_\d+|:[^\W_]+)"


@dataclass(frozen=True)
class Column:
    name: str | None
    origins: Origins = frozenset()


@dataclass(frozen=True)
class Unlisted:
    """Any number of columns: all those of a table, of which some are `proven` to exist, or of nothing we know."""

    table: Table | None = None
    proven: frozenset[str] = frozenset()

    def column(self, name: str) -> Origins:
        return frozenset({(self.table, name)} if self.table else ())


Relation = list[Column | Unlisted]


@dataclass(frozen=True)
class _Scope:
    ctes: Mapping[str, Relation] = field(default_factory=dict)
    sources: Sequence[tuple[str, Relation]] = ()
    outer: "_Scope | None" = None
    # The columns that USING makes of two.
    merged: dict[str, Origins] = field(default_factory=dict)

    def visible(self) -> Relation:
        return [item for _, relation in self.sources for item in relation]


def table_parts(table: exp.Table) -> Table:
    return tuple(part.name for part in table.parts)


class Tracer:
    """`fold` gives the spelling by which column names are compared; `schemas` lists the tables that are known."""

    def __init__(self, dialect: str | None, fold: Callable[[str], str], schemas: Mapping[Table, Sequence[str]]) -> None:
        self._dialect = dialect
        self._fold = fold
        self._schemas = schemas

    def trace(self, query: exp.Expr, stored: Sequence[str]) -> dict[str, Origins]:
        """The origins of each stored column, matched by position where that is certain and else by name."""
        outputs = self._query(query, _Scope())
        names = [self._fold(name) for name in stored]
        bases = [re.sub(f"{_REPEAT}+$", "", name) for name in names]
        head = _leading(outputs)
        tail = _leading(outputs[len(head) :][::-1])[::-1]
        between = outputs[len(head) : len(outputs) - len(tail)]
        spare = len(names) - len(head) - len(tail)
        placed = dict(enumerate(head)) | dict(enumerate(tail, len(head) + spare))
        fits = spare >= 0 if between else spare == 0
        if not fits or not all(names[at].startswith((column.name or "")[:60]) for at, column in placed.items()):
            placed, between = {}, [*outputs, Unlisted()]
        return {
            name: placed[at].origins if at in placed else _by_stored_name(at, names, bases, between, placed)
            for at, name in enumerate(stored)
        }

    def _query(self, query: exp.Expr, scope: _Scope) -> Relation:
        scope = self._with_ctes(query, scope)
        if isinstance(query, exp.Subquery) and not query.args.get("joins"):
            return self._query(query.this, scope)
        if isinstance(query, exp.SetOperation):
            left = self._query(query.left, scope)
            if isinstance(query, exp.Except):
                return left
            return _stacked(left, self._query(query.right, scope), by_name=bool(query.args.get("by_name")))
        return self._select(query, scope) if isinstance(query, exp.Select) else [Unlisted()]

    def _with_ctes(self, query: exp.Expr, scope: _Scope) -> _Scope:
        if not (clause := query.args.get("with_")):
            return scope
        ctes = dict(scope.ctes)
        scope = replace(scope, ctes=ctes)
        if clause.recursive:
            ctes |= {cte.alias: [Unlisted()] for cte in clause.expressions}
        for cte in clause.expressions:
            # The first pass finds a recursive CTE's anchor, and the second what the recursion adds to it.
            for _ in range(2 if clause.recursive and isinstance(cte.this, exp.Union) else 1):
                ctes[cte.alias] = self._renamed(self._query(cte.this, scope), cte)
        return scope

    def _select(self, select: exp.Select, around: _Scope) -> Relation:
        sources: list[tuple[str, Relation]] = []
        scope = _Scope(around.ctes, sources, around)
        joins = list(select.args.get("joins") or [])
        clauses = [clause for clause in (select.args.get("from_"), *joins) if clause]
        for node in (*(clause.this for clause in clauses), *(select.args.get("laterals") or [])):
            for source in _unbracketed(node, joins):
                inner = scope if isinstance(source, exp.Lateral) else around
                relation = self._renamed(self._source(source, select, inner), source)
                if isinstance(source.parent, exp.Join):
                    self._merge_keys(source.parent, relation, scope)
                sources.append((source.alias_or_name, relation))
        outputs: Relation = []
        for item in select.expressions:
            if item.is_star and not isinstance(item, exp.Subquery):
                outputs += self._star(item, scope, joins)
            elif item.find(exp.Columns):
                outputs.append(Unlisted())
            else:
                named = isinstance(item, exp.Alias | exp.Column)
                name = self._fold(item.alias_or_name) if named else None
                outputs.append(Column(name, self._expression(item, scope, outputs)))
        return outputs

    def _merge_keys(self, join: exp.Join, right: Relation, scope: _Scope) -> None:
        for name in (self._fold(key.name) for key in join.args.get("using") or []):
            ours, theirs = scope.merged.get(name, _lookup(name, scope.visible())), _lookup(name, right)
            scope.merged[name] = {"RIGHT": theirs, "FULL": ours | theirs}.get(join.side, ours)

    def _source(self, source: exp.Expr, select: exp.Select, scope: _Scope) -> Relation:
        if source.args.get("pivots"):
            return [Unlisted()]
        if isinstance(source, exp.Subquery | exp.Lateral):
            return self._query(source.this, scope)
        if not isinstance(source, exp.Table) or not isinstance(source.this, exp.Identifier | exp.Dot):
            return [Unlisted()]
        table = table_parts(source)
        if len(table) == 1 and source.name in scope.ctes:
            return scope.ctes[source.name]
        if table in self._schemas:
            return [Column(name, frozenset({(table, name)})) for name in self._schemas[table]]
        written = (node for node in _own_nodes(select) if isinstance(node, exp.Column))
        proven = {self._fold(column.name) for column in written if column.table == source.alias_or_name}
        return [Unlisted(table, frozenset(proven))]

    def _renamed(self, relation: Relation, source: exp.Expr) -> Relation:
        """Applies the names of `AS t(a, b)`."""
        names = [self._fold(name) for name in source.alias_column_names]
        known = _leading(relation)
        if len(names) > len(known):
            relation = [*known, *[Column(None)] * (len(names) - len(known)), Unlisted()]
        renamed = [replace(column, name=name) for column, name in zip(_leading(relation), names, strict=False)]
        return [*renamed, *relation[len(names) :]]

    def _star(self, item: exp.Expr, scope: _Scope, joins: list[exp.Join]) -> Relation:
        star = item if isinstance(item, exp.Star) else item.this
        if not isinstance(star, exp.Star):
            return [Unlisted()]
        if isinstance(item, exp.Column):
            relation = _named_source(item.table, scope) or [Unlisted()]
        elif any(join.args.get("using") or join.method or join.kind in ("SEMI", "ANTI") for join in joins):
            # Databases differ in where such a join puts its columns, so only names can be trusted.
            keys = [Column(*key) for key in scope.merged.items()]
            relation = [Unlisted(), *keys, *_without(set(scope.merged), scope.visible()), Unlisted()]
        else:
            relation = scope.visible()
        if star.args.get("ilike"):
            return [Unlisted(), *relation, Unlisted()]
        dropped = {self._fold(column.name) for column in star.args.get("except_") or []}
        changed = {
            self._fold(alias.this.name if key == "rename" else alias.alias): Column(
                self._fold(alias.alias), self._expression(alias.this, scope, [])
            )
            for key in ("rename", "replace")
            for alias in star.args.get(key) or []
        }
        if changed and len(_leading(relation)) < len(relation):
            return [Unlisted(), *changed.values(), Unlisted()]
        kept = _without(dropped, relation)
        return [changed.get(each.name or "", each) if isinstance(each, Column) else each for each in kept]

    def _expression(self, expression: exp.Expr, scope: _Scope, earlier: Relation) -> Origins:
        origins: Origins = frozenset()
        for node in expression.walk(prune=lambda node: isinstance(node, exp.Query | exp.Exists)):
            if isinstance(node, exp.Query):
                origins = origins.union(*(column.origins for column in _leading(self._query(node, scope))))
            elif isinstance(node, exp.Column) and not node.is_star:
                origins |= self._column(node, scope, earlier)
        return origins

    def _column(self, column: exp.Column, scope: _Scope, earlier: Relation) -> Origins:
        name = self._fold(column.name)
        if column.table:
            return _lookup(name, _named_source(column.table, scope))
        if name in scope.merged:
            return scope.merged[name]
        candidates: Relation = []
        level: _Scope | None = scope
        while level and not _having(name, candidates):
            candidates += level.visible()
            level = level.outer
        if not _having(name, candidates):
            is_row = self._dialect in ("postgres", "duckdb") and _named_source(column.name, scope)
            is_alias = self._dialect not in ("postgres", "mysql", "sqlite") and _having(name, earlier)
            if is_row or is_alias:
                return frozenset()
        elif not _having(name, scope.visible()) and len(_leading(scope.visible())) < len(scope.visible()):
            # An outer query has the name, but a table of this one may have it too, and would win.
            return frozenset()
        return _lookup(name, candidates)


def _leading(relation: Relation) -> list[Column]:
    """The columns whose position is known."""
    return [item for item in takewhile(lambda item: isinstance(item, Column), relation) if isinstance(item, Column)]


def _without(names: set[str], relation: Relation) -> Relation:
    return [
        replace(item, proven=item.proven - names) if isinstance(item, Unlisted) else item
        for item in relation
        if isinstance(item, Unlisted) or item.name not in names
    ]


def _having(name: str, relation: Relation) -> list[Origins]:
    return [
        item.origins if isinstance(item, Column) else item.column(name)
        for item in relation
        if (item.name == name if isinstance(item, Column) else name in item.proven)
    ]


def _lookup(name: str, relation: Relation) -> Origins:
    """A name's origins, if only one item can have it."""
    found = _having(name, relation) or [item.column(name) for item in relation if isinstance(item, Unlisted)]
    return found[0] if len(found) == 1 else frozenset()


def _by_stored_name(
    at: int, names: list[str], bases: list[str], between: Relation, placed: Mapping[int, Column]
) -> Origins:
    """A stored `id_2` may be a column of that name or a second `id`."""
    name, base = names[at], bases[at]
    unplaced = [other for other in range(len(names)) if bases[other] == base and other not in placed]
    if len(between) > 1:
        return _lookup(name, between) if len(unplaced) == 1 or base not in names else frozenset()
    stem = re.sub(f"{_REPEAT}$", "", name)
    first = placed.get(names.index(stem)) if stem in names[:at] else None
    if first is None or name == stem:
        return _lookup(name, between)
    # One table's columns follow an `id`. This is the table's own `id` if it is known to have one.
    own = _lookup(stem, between)
    return own if len(unplaced) == 1 and (own <= first.origins or _having(stem, between)) else frozenset()


def _stacked(left: Relation, right: Relation, *, by_name: bool) -> Relation:
    if by_name:
        if len(_leading(left + right)) < len(left + right):
            return [Unlisted()]
        names = dict.fromkeys(column.name for column in _leading(left + right))
        return [Column(name, frozenset().union(*_having(name or "", left + right))) for name in names]
    pairs = zip(_leading(left), _leading(right), strict=False)
    merged = [Column(one.name, one.origins | other.origins) for one, other in pairs]
    return [*merged, *left[len(merged) :]]


def _named_source(alias: str, scope: _Scope | None) -> Relation:
    while scope:
        if found := [relation for name, relation in scope.sources if name == alias]:
            return found[0] if len(found) == 1 else [Unlisted()]
        scope = scope.outer
    return []


def _unbracketed(source: exp.Expr, joins: list[exp.Join]) -> Iterator[exp.Expr]:
    """The sources in `(a JOIN b)`, whose joins are added to `joins`."""
    if isinstance(source, exp.Subquery) and not source.alias and isinstance(source.this, exp.Table | exp.Subquery):
        yield from _unbracketed(source.this, joins)
    else:
        yield source
    for join in source.args.get("joins") or []:
        joins.append(join)
        yield from _unbracketed(join.this, joins)


def _own_nodes(select: exp.Select) -> Iterator[exp.Expr]:
    return select.walk(prune=lambda node: node is not select and isinstance(node, exp.Query))
