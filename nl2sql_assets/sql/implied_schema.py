"""The columns that a query's tables must have, or it could not have run. sqlglot's lineage needs them."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from sqlglot import exp
from sqlglot.optimizer.scope import Scope, find_all_in_scope
from sqlglot.schema import MappingSchema

Table = tuple[str, ...]
# An item of a select list: a column's name ('' if it has none), all of a table's columns, or unknown columns.
Output = str | Table | None

# These stand for a table's other columns. Between the two, the order of columns is not known.
UNLISTED = ("<columns before>", "<columns after>")
# Each `*` can double the columns, which sqlglot spells out, and its time grows with the square of the sources.
_MAX_COLUMNS = 1000
_MAX_SOURCES = 100


class Untraceable(Exception):
    """The query is too wide to trace quickly, or of a form in which sqlglot would guess."""


def table_parts(table: exp.Table) -> Table:
    return tuple(part.name for part in table.parts)


class ImpliedSchema(MappingSchema):
    """`known` has the tables whose columns are given."""

    def __init__(self, scopes: Sequence[Scope], known: Mapping[Table, Sequence[str]], dialect: str) -> None:
        super().__init__(dialect=dialect)
        self._known = known
        self._implied: dict[Table, dict[str, None]] = {}
        self._outputs: dict[int, list[Output]] = {}
        if sum(len(scope.references) for scope in scopes) > _MAX_SOURCES:
            raise Untraceable
        for scope in scopes:
            if scope.pivots or scope.find(exp.Columns) or any(t.alias_column_names for t in scope.tables if t.name):
                raise Untraceable
            self._outputs[id(scope.expression)] = self._select_list(scope)
            self._check_width()
            if isinstance(scope.expression, exp.Select):
                self._learn_from_joins(scope)
                self._learn_from_references(scope)
        self.result = self._outputs_of(scopes[-1:])

    def column_names(self, table: exp.Table | str, *_: object, **__: object) -> list[str]:
        parts = table_parts(exp.to_table(table, copy=False))
        if parts in self._known:
            return list(self._known[parts])
        return [UNLISTED[0], *self._implied.get(parts, ()), UNLISTED[1]]

    def learn_from_result(self, stored: Sequence[str], trusted: Collection[str]) -> None:
        """The stored columns that a `*` gave are its table's."""
        unlisted = [place for place, output in enumerate(self.result) if not isinstance(output, str)]
        # An expression between two stars has a name that only the database knows.
        if unlisted and "" not in self.result[unlisted[0] : unlisted[-1]]:
            after = len(self.result) - unlisted[-1] - 1
            for name in stored[unlisted[0] : len(stored) - after]:
                if name in trusted:
                    self._require(name, self.result)
        self._check_width()

    def _outputs_of(self, sources: Iterable[exp.Expr | Scope]) -> list[Output]:
        found: list[Output] = []
        for source in sources:
            if isinstance(source, Scope):
                found += self._outputs.get(id(source.expression), [None])
            elif isinstance(source, exp.Table) and isinstance(source.this, exp.Identifier):
                found += self._known.get(table_parts(source), [table_parts(source)])
            else:
                found.append(None)
        return found

    def _require(self, name: str, outputs: list[Output]) -> bool:
        """Notes that one of the outputs has this name. True if it is certain which one."""
        tables = [output for output in outputs if isinstance(output, tuple)]
        if name in outputs or any(name in self._implied.get(table, ()) for table in tables):
            return True
        if len(tables) != 1 or None in outputs:
            return False
        self._implied.setdefault(tables[0], {})[name] = None
        return True

    def _check_width(self) -> None:
        outputs = [output for select_list in self._outputs.values() for output in select_list]
        implied = sum(len(self._implied.get(output, ())) for output in outputs if isinstance(output, tuple))
        if len(outputs) + implied > _MAX_COLUMNS:
            raise Untraceable

    def _select_list(self, scope: Scope) -> list[Output]:
        if scope.set_operation_scopes or isinstance(scope.expression, exp.Subquery):
            outputs = self._outputs_of([*scope.set_operation_scopes, *scope.derived_table_scopes][:1])
        elif isinstance(scope.expression, exp.Select):
            outputs = [output for item in scope.expression.selects for output in self._item(item, scope)]
        else:
            return [None]
        renamed = scope.outer_columns
        if not all(isinstance(output, str) for output in outputs[: len(renamed)]):
            raise Untraceable
        return [*renamed, *outputs[len(renamed) :]]

    def _item(self, item: exp.Expr, scope: Scope) -> list[Output]:
        if not item.is_star or isinstance(item, exp.Subquery):
            return [item.output_name if isinstance(item, exp.Alias | exp.Column) else ""]
        if isinstance(item, exp.Dot):
            return [None]
        table = item.text("table")
        outputs = self._outputs_of(source for alias, source in sources_of(scope).items() if table in ("", alias))
        return [*outputs, None] if any(star.args.get("rename") for star in item.find_all(exp.Star)) else outputs

    def _learn_from_joins(self, scope: Scope) -> None:
        """Both sides have the keys of a USING. If it is unclear which table on the left has one, a NULL stands in."""
        aliases, sources = list(sources_of(scope)), list(sources_of(scope).values())
        for join in list(scope.find_all(exp.Join)):
            keys = [key.name for key in join.args.get("using") or []]
            if join.method == "NATURAL" or (keys and join.side == "RIGHT"):
                raise Untraceable
            for key in keys if join.alias_or_name in aliases else []:
                place = aliases.index(join.alias_or_name)
                join.meta["key_is_left"] = join.side != "FULL"
                self._require(key, self._outputs_of([sources[place]]))
                if not self._require(key, self._outputs_of(sources[:place])):
                    stand_in = exp.Join(this=exp.select(exp.alias_(exp.null(), key)).subquery(f"<{place}.{key}>"))
                    scope.expression.set("joins", [stand_in, *scope.expression.args["joins"]])

    def _learn_from_references(self, scope: Scope) -> None:
        select, sources = scope.expression, sources_of(scope)
        for column in find_all_in_scope(select, exp.Column):
            if column.table in sources and not column.is_star:
                self._require(column.name, self._outputs_of([sources[column.table]]))
        # A bare name may also be an outer query's column, a whole row, or an alias from the same list.
        if scope.can_be_correlated:
            return
        outputs, taken = self._outputs_of(sources.values()), set(sources)
        for item in select.expressions:
            for column in find_all_in_scope(item, exp.Column):
                if not column.table and column.name not in taken:
                    self._require(column.name, outputs)
            taken.add(item.alias)


def sources_of(scope: Scope) -> dict[str, exp.Expr | Scope]:
    """What its FROM clause names, in order."""
    return {alias: source for alias, (_, source) in scope.selected_sources.items()}
