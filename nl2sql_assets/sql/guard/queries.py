"""The grammar of queries. `_table` is the only rule that lets a name stand where the database looks for a table."""

from collections.abc import Collection
from functools import lru_cache

from nl2sql_assets.errors import PlanError
from nl2sql_assets.sql.guard.dialects import Dialect
from nl2sql_assets.sql.guard.expressions import ExpressionParser
from nl2sql_assets.sql.guard.grouping import column_at
from nl2sql_assets.sql.guard.headings import mysql_heading, sqlite_heading
from nl2sql_assets.sql.guard.tokens import fold, name_of
from nl2sql_assets.sql.guard.tree import Checked, Column, Cte, Heading, Part, Select, Source, Table, With

_JOINS = (
    *("JOIN", "INNER JOIN", "CROSS JOIN"),
    *("LEFT JOIN", "LEFT OUTER JOIN", "RIGHT JOIN", "RIGHT OUTER JOIN", "FULL JOIN", "FULL OUTER JOIN"),
)
# An alias that is one of these needs AS before it.
_NOT_AN_ALIAS = frozenset(
    """FROM WHERE GROUP HAVING WINDOW ORDER LIMIT OFFSET FETCH FOR INTO UNION INTERSECT EXCEPT SELECT WITH JOIN INNER
    LEFT RIGHT FULL CROSS NATURAL ON USING AND OR IN NOT IS NULL ASC DESC DISTINCT ARRAY TABLE TABLESAMPLE
    LOCK USE FORCE IGNORE INDEXED""".split()  # noqa: SIM905
)
_MAX_JOINED = 64
_MAX_SOURCES = 1000

# The WITH clauses around a place, innermost last, each with the number of its CTEs that were defined by then.
Scope = list[tuple[With, int]]


def parse(sql: str, dialect: Dialect, more_functions: Collection[str] = ()) -> Checked:
    """Raises ConfigError for anything but one query in the grammar."""
    return _QueryParser(sql, dialect, more_functions).statement()


@lru_cache(maxsize=4096)
def parse_where(where: str, dialect: Dialect, table_name: str) -> Checked:
    """The operator's condition on a table, which is the first of `sources`. It is shared, so nobody may change it."""
    return _QueryParser(where, dialect, None).condition(table_name)


class _QueryParser(ExpressionParser):
    def __init__(self, sql: str, dialect: Dialect, more_functions: Collection[str] | None) -> None:
        super().__init__(sql, dialect, more_functions)
        self._withs: list[With] = []
        self._scopes: dict[Table, Scope] = {}

    def statement(self) -> Checked:
        self.query()
        while self.skip(";"):
            pass
        return self._finished()

    def condition(self, table_name: str) -> Checked:
        source = Source(table_name, table=Table(None, table_name))
        self.checked.sources.append(source)
        with self.within("where", Select([source])):
            self.expression()
        return self._finished()

    def _finished(self) -> Checked:
        self.take("end", expected="the end")
        for table, scope in self._scopes.items():
            table.cte = self._cte_named(table, scope)
        return self.checked

    def query(self) -> None:
        around = self.operand_now
        with self.nested(), self.within("other", None):
            outer = len(self._withs)
            if self.accept("WITH"):
                self._with()
            selects = self._term()
            while self.accept("UNION", "INTERSECT", "EXCEPT"):
                self.accept("ALL", "DISTINCT")
                selects += self._term()
            with self.within("key", selects[0] if len(selects) == 1 else None):
                self.order_by()
            with self.within("limit", None):
                self._limits()
            del self._withs[outer:]
        if around:
            around.selects += selects

    def _with(self) -> None:
        start = len(self.parts) - 1
        clause = With(recursive=bool(self.accept("RECURSIVE")) or self.dialect.name == "sqlite")
        self._withs.append(clause)
        self.listed(lambda: self._cte(clause))
        clause.span = slice(start, len(self.parts))
        self.checked.withs.append(clause)

    def _cte(self, clause: With) -> None:
        cte = Cte(self.take_name(), len(clause.ctes))
        start = len(self.parts)
        self.parts.append(cte)
        if self.peek().key == "(":
            self.names()
        self.expect("AS")
        self.accept("MATERIALIZED", "NOT MATERIALIZED")
        self._subquery()
        cte.span = slice(start, len(self.parts))
        if clause.ctes.setdefault(self._cte_key(cte.name), cte) is not cte:
            raise PlanError(f"WITH defines '{cte.name}' twice. Rename one.")

    def _cte_key(self, name: str) -> str:
        return name if self.is_postgres else fold(name)

    def _cte_named(self, table: Table, scope: Scope) -> Cte | None:
        if table.schema is not None:
            return None
        for clause, defined in reversed(scope):
            cte = clause.ctes.get(self._cte_key(table.name))
            if cte is None or (cte.position >= defined and not clause.recursive):
                continue
            # MySQL and MariaDB disagree on whether these are the same name.
            if self.dialect.name == "mysql" and cte.name != table.name:
                raise PlanError(f"'{table.name}' differs from the CTE '{cte.name}' only in case. Spell them alike.")
            return cte
        return None

    def _subquery(self) -> None:
        self.expect("(")
        self.query()
        self.expect(")")

    def _term(self) -> list[Select]:
        if self.peek().key == "(":
            self._subquery()
        elif self.accept("VALUES"):
            self.listed(self._row)
        else:
            self.expect("SELECT")
            return [self._select()]
        return []

    def _row(self) -> None:
        self.accept("ROW")
        self.bracketed()

    def _limits(self) -> None:
        while word := self.accept("LIMIT", "OFFSET", "FETCH FIRST", "FETCH NEXT"):
            if not self.accept("ALL") and self.peek().key not in ("ROW", "ROWS"):
                self.listed(self.expression)
            self.accept("ROW", "ROWS")
            if word.startswith("FETCH"):
                self.expect("ONLY", "WITH TIES")

    def _select(self) -> Select:
        select = Select()
        self.checked.selects.append(select)
        if self.accept("DISTINCT ON", "DISTINCT", "ALL") == "DISTINCT ON":
            self.bracketed()
        with self.within("selected", select):
            self.listed(lambda: self._selected(select))
        if self.accept("FROM"):
            self.listed(lambda: self._joined(select))
        if self.accept("WHERE"):
            with self.within("where", select):
                self.expression()
        if self.accept("GROUP BY"):
            with self.within("key", select):
                self.listed(lambda: self._grouped(select))
            self.parts.append(select)
            self.accept("WITH ROLLUP")
        if self.accept("HAVING"):
            with self.within("having", select):
                self.expression()
        if self.accept("WINDOW"):
            self.listed(self._named_window)
        return select

    def _named_window(self) -> None:
        self.name()
        self.expect("AS")
        self.window()

    def _selected(self, select: Select) -> None:
        first_token, first_part = self.index, len(self.parts)
        if self.skip("*"):
            self.column([], None)
        else:
            self.expression()
        bare = [part for part in self.parts[first_part:] if part not in ("(", ")")]
        select.selected.append(bare[0] if len(bare) == 1 and isinstance(bare[0], Column) else None)
        if (alias := self._alias()) is not None:
            select.aliases.append(alias)
            return
        if self.is_postgres:
            return
        if self.dialect.name == "mysql" and (column := select.selected[-1]):
            self.parts.append(Heading(column, select))
        elif name := self._name_from_text(first_token, bare):
            self.parts += ["AS", self.dialect.quoted(name)]

    def _name_from_text(self, first_token: int, bare: list[Part]) -> str | None:
        is_inner = self.depth > 1
        start, end = self.tokens[first_token].start, self.peek(-1).end
        if self.dialect.name == "mysql":
            return mysql_heading(self.sql[start:end], bare, is_inner)
        # SQLite's name takes in a comment that follows, but one after the statement's end is never sent.
        if self.peek().kind != "end" and self.peek().key != ";":
            end = self.peek().start
        return sqlite_heading(self.sql[start:end], bare, is_inner)

    def _alias(self) -> str | None:
        has_as = self.skip("AS")
        token = self.peek()
        is_text = token.kind == "string" and not self.is_postgres and token.text[0] in "'\"" and "\\" not in token.text
        # In MySQL, two strings in a row are one.
        if is_text and self.peek(-1).kind not in ("string", "parameter"):
            alias = name_of(self.take("string"), self.dialect)
        elif has_as or (token.kind in ("word", "quoted") and token.key not in _NOT_AN_ALIAS):
            alias = self.take_name()
        else:
            return None
        # SQLite would let such a name stand in for TRUE or FALSE in a table's `where`.
        if self.dialect.name == "sqlite" and fold(alias) in ("true", "false"):
            raise PlanError(f"'{alias}' cannot be an alias on this datasource. Choose another.")
        self.parts += ["AS", self.dialect.quoted(alias)]
        return alias

    def _grouped(self, select: Select) -> None:
        if self.peek().key in ("GROUPING", "ROLLUP", "CUBE"):
            select.has_grouping_sets = True
        if self.is_postgres and self.accept("GROUPING SETS"):
            self.bracketed()
            return
        token, first_part = self.peek(), len(self.parts)
        self.expression()
        if len(self.parts) > first_part + 1:
            return
        item: Part | None = self.parts[-1]
        if token.kind == "number":
            item = column_at(select.selected, token.text)
        if isinstance(item, Column):
            select.grouped.append(item)

    def _joined(self, select: Select) -> None:
        self._source(select)
        while True:
            if self.accept("ON"):
                with self.within("on", select):
                    self.expression()
            elif self.accept("USING"):
                select.merges_columns = True
                select.using += self.names()
            elif self.accept("NATURAL"):
                select.merges_columns = True
                self._join(self.expect(*_JOINS), select)
            elif kind := self.accept(*_JOINS):
                self._join(kind, select)
            else:
                return

    def _join(self, kind: str, select: Select) -> None:
        select.has_left_join |= kind.startswith(("LEFT", "FULL"))
        select.has_right_join |= kind.startswith(("RIGHT", "FULL"))
        self._source(select)

    def _source(self, select: Select) -> None:
        if self.dialect.name == "mysql" and self.accept("DUAL"):
            return
        # To SQLite, LATERAL is the name of a table.
        is_lateral = self.dialect.name != "sqlite" and self.accept("LATERAL")
        if self.peek().key == "(" and self.is_query(self.index + 1):
            self._subquery()
            source = Source(self._alias())
        elif self.is_call():
            source = self._table_function()
        elif is_lateral:
            raise self.unexpected("a query in brackets")
        elif self.accept("("):
            with self.nested():
                self.listed(lambda: self._joined(select))
            self.expect(")")
            return
        else:
            source = self._table()
        if self.peek().key == "(":
            source.column_aliases = self.names(with_types=self.is_postgres and source.is_function)
        select.sources.append(source)
        self.checked.sources.append(source)
        if len(select.sources) > _MAX_JOINED or len(self.checked.sources) > _MAX_SOURCES:
            raise PlanError(
                f"the SQL has more than {_MAX_JOINED} tables in one FROM, or {_MAX_SOURCES:,} in all. "
                "Split it into several sub-queries."
            )

    def _table_function(self) -> Source:
        call = self.call()
        allowed = self.dialect.table_functions
        if allowed is not None and call.name not in allowed:
            raise PlanError(f"'{call.name}' cannot stand in FROM on this datasource. Select from a table or a query.")
        self.accept("WITH ORDINALITY")
        return Source(self._alias_or(call.name.rpartition(".")[2]), is_function=True)

    def _table(self) -> Source:
        table = Table(None, self.take_name())
        if self.skip("."):
            table = Table(table.name, self.take_name())
        self._scopes[table] = [(clause, len(clause.ctes)) for clause in self._withs]
        self.parts.append(table)
        return Source(self._alias_or(table.name), table=table)

    def _alias_or(self, default: str) -> str:
        """The default is written out, so the database knows the source by no other name than we do."""
        if alias := self._alias():
            return alias
        self.parts += ["AS", self.dialect.quoted(default)]
        return default
