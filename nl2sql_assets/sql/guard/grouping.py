"""PostgreSQL lets GROUP BY a table's primary key stand for all its columns. A CTE has no key, so we add them."""

import re
from collections.abc import Collection

from nl2sql_assets.sql.guard.tree import Column, Select, Source, Visible

# Types that have no equality.
_UNGROUPABLE = re.compile(r"(json|jsonpath|xml|point|line|lseg|box|path|polygon|circle)(\[\])?")


def dependent_columns(select: Select, source: Source, table: Visible, used: Collection[str | None]) -> list[Column]:
    """The source's columns to add to GROUP BY. `used` are the statement's column names, with None for `*`."""
    # A column that is added to every grouping set would never be rolled up.
    if source.alias is None or select.has_grouping_sets or not _is_grouped_by_key(select, source, table):
        return []
    return [
        Column([source.alias], name)
        for name, column in table.columns.items()
        if (name in used or None in used) and not _UNGROUPABLE.fullmatch(column.name)
    ]


def _is_grouped_by_key(select: Select, source: Source, table: Visible) -> bool:
    if not table.primary_key or source.column_aliases:
        return False
    # After USING, a bare name is the first table's column, unless a join can leave that table out.
    owns_bare_names = not select.merges_columns or (source is select.sources[0] and not select.has_right_join)
    grouped = {
        column.name
        for column in select.grouped
        if column.qualifiers[-1:] == [source.alias] or (owns_bare_names and not column.qualifiers)
    }
    return grouped >= set(table.primary_key)


def column_at(selected: list[Column | None], number: str) -> Column | None:
    """The column that GROUP BY 2 stands for. After a *, the position of each is not known."""
    if not number.isdigit() or len(number) > 4 or not 0 < int(number) <= len(selected):
        return None
    before = selected[: int(number)]
    if any(column is not None and column.name is None for column in before):
        return None
    return before[-1]
