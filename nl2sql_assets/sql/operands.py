"""What stands before `IN :name`, as a query of its own that a database can describe without running it."""

from collections.abc import Iterator
from itertools import pairwise

from sqlglot import exp
from sqlglot.errors import ErrorLevel
from sqlglot.tokens import TokenType

from nl2sql_assets.sql.statement import Placeholder, Statement

_MARKER = "nl2sql_marker"


def operand_queries(statement: Statement, placeholder: Placeholder) -> Iterator[str]:
    """Each selects the operand alone. Only the database knows which query its names belong to, so try them in turn."""
    nulls = dict.fromkeys(statement.parameter_names)
    marked = statement.bind(nulls, lambda value: "NULL", written={placeholder: f"IN ({_MARKER})"})
    tree = Statement(marked, statement.dialect).tree
    if tree is None:
        return
    marker = next((column for column in tree.find_all(exp.Column) if column.name == _MARKER), None)
    if marker is None or not isinstance(membership := marker.parent, exp.In):
        return
    marker.replace(exp.null())
    select = membership.parent_select
    while select is not None:
        for operand in _meanings(membership.this, select):
            yield _selecting(operand, select).sql(
                statement.dialect, comments=False, unsupported_level=ErrorLevel.IGNORE
            )
        select = select.parent_select


def stands_for_one_value(statement: Statement, placeholder: Placeholder) -> bool:
    """As in `= :name` or `IN (1, :name)`."""
    if placeholder.membership:
        return False
    before = [token.token_type for token in statement.tokens if token.start < placeholder.start]
    if before[-1] in (TokenType.EQ, TokenType.NEQ):
        return True
    depth = 0
    for earlier, kind in reversed(list(pairwise(before))):
        if kind == TokenType.R_PAREN:
            depth += 1
        elif kind == TokenType.L_PAREN and depth:
            depth -= 1
        elif kind == TokenType.L_PAREN:
            return earlier == TokenType.IN
    return False


def _meanings(operand: exp.Expr, select: exp.Select) -> Iterator[exp.Expr]:
    yield operand
    if isinstance(operand, exp.Column) and not operand.table:
        for selected in select.expressions:
            if selected.alias.lower() == operand.name.lower():
                yield selected.unalias()


def _selecting(operand: exp.Expr, select: exp.Select) -> exp.Select:
    query = exp.Select(expressions=[exp.alias_(operand.copy(), "operand")])
    if source := select.args.get("from_"):
        query.set("from_", source.copy())
    for join in select.args.get("joins") or []:
        plain = join.copy()
        if plain.args.get("on"):
            # It may name an outer query's columns.
            plain.set("on", exp.true())
        query.append("joins", plain)
    if ctes := _visible_ctes(select):
        recursive = any(cte.parent and cte.parent.args.get("recursive") for cte in ctes)
        query.set("with_", exp.With(expressions=[cte.copy() for cte in ctes], recursive=recursive))
    return query


def _visible_ctes(select: exp.Select) -> list[exp.CTE]:
    ctes: list[exp.CTE] = []
    inner: exp.Expr | None = None
    node: exp.Expr | None = select
    while node is not None:
        if isinstance(node, exp.With) and inner is not None:
            ctes[:0] = node.expressions[: (inner.index or 0) + bool(node.args.get("recursive"))]
        elif (clause := node.args.get("with_")) and clause is not inner:
            ctes[:0] = clause.expressions
        inner, node = node, node.parent
    return ctes
