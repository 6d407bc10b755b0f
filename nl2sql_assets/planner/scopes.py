"""Which table each name in a statement means, and which tables each condition may filter.

Whatever is not understood resolves to nothing, and is then left to DuckDB.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from nl2sql_assets.planner.functions import aggregate_names
from nl2sql_assets.planner.tables import Column, Table
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name


@dataclass(eq=False)
class Scan:
    """One place where the statement names a table."""

    node: Tree
    table: Table


class Ref(NamedTuple):
    scan: Scan
    column: Column


class Meaning(NamedTuple):
    """What a name stands for. With no `ref`, it is something that was worked out."""

    source: "Source | None" = None
    ref: Ref | None = None
    # The queries that the value passes through on its way from the table, outermost first, each with its source.
    through: tuple[tuple["Scope", "Source"], ...] = ()

    @property
    def passes_filters(self) -> bool:
        return all(scope.passes_filters and source in scope.preserved for scope, source in self.through)


@dataclass(eq=False)
class Source:
    """An item of a FROM."""

    alias: str
    # By name. None if they are not known.
    columns: dict[str, Meaning] | None = None
    scan: Scan | None = None
    # All the scans whose columns it may hand on.
    scans: list[Scan] = field(default_factory=list)


@dataclass(eq=False)
class Conjunct:
    """A part of a WHERE, ON or USING that must be true."""

    node: Tree
    scope: "Scope"
    visible: list[Source]
    # Those whose rows count for nothing unless it is true of them.
    targets: list[Source]
    is_in_where: bool = False
    # A USING has no node in the statement.
    is_written: bool = True
    # Whether a source applies it exactly.
    is_applied: bool = False

    def meaning(self, node: Tree) -> Meaning | None:
        return self.scope.resolve(node, None if self.is_in_where else self.visible)


@dataclass(eq=False)
class Scope:
    """One SELECT."""

    node: Tree
    # The query whose columns it may use, where that is certain.
    parent: "Scope | None"
    # Those that its WHERE can see, and those of them that no outer join fills with NULLs.
    sources: list[Source] = field(default_factory=list)
    preserved: list[Source] = field(default_factory=list)
    join_types: set[str] = field(default_factory=set)
    conjuncts: list[Conjunct] = field(default_factory=list)
    # Its own function calls and windows, without those of its sub-queries.
    calls: list[Tree] = field(default_factory=list)
    # The queries in its expressions, by the id of their SUBQUERY node.
    inner: dict[int, "Scope"] = field(default_factory=dict)
    readers: int = 0
    # Whether it only matters which rows it has, as under EXISTS and IN.
    ignores_repeats: bool = False

    @property
    def aliases(self) -> dict[str, Tree]:
        return {folded_name(item["alias"]): item for item in self.node["select_list"] if item["alias"]}

    @property
    def function_names(self) -> set[str]:
        """A call that was replaced has none."""
        return {call["function_name"].lower() for call in self.calls if "function_name" in call}

    @property
    def has_windows(self) -> bool:
        return any(call["class"] == "WINDOW" for call in self.calls)

    @property
    def aggregates(self) -> list[Tree]:
        return [
            each
            for each in self.calls
            if each["class"] == "FUNCTION" and each["function_name"].lower() in aggregate_names()
        ]

    def modifier(self, kind: str) -> Tree | None:
        return next((each for each in self.node["modifiers"] if each["type"] == f"{kind}_MODIFIER"), None)

    @property
    def passes_filters(self) -> bool:
        """Whether a filter on a column that it hands on can as well be applied to its table."""
        picks_rows = any(
            each["type"].startswith("LIMIT") or each.get("distinct_on_targets") for each in self.node["modifiers"]
        )
        is_plain = not (picks_rows or self.has_windows or self.node["sample"] or len(self.node["group_sets"]) > 1)
        return is_plain and self.readers <= 1

    def resolve(self, node: Tree, visible: Sequence[Source] | None = None) -> Meaning | None:
        """None if it is no column, or cannot be told. With `visible`, only among those."""
        names = list(map(folded_name, node.get("column_names", ())))
        if len(names) not in (1, 2):
            return None
        sources = [each for each in (self.sources if visible is None else visible) if names[:-1] in ([], [each.alias])]
        having = [each for each in sources if names[-1] in (each.columns or ())]
        is_open = any(each.columns is None for each in sources)
        # DuckDB has bound the statement, so only a USING lets two have the name. It is then the left one's.
        if having and (self.join_types <= {"INNER", "LEFT"} or (len(having) == 1 and not is_open)):
            is_first = not any(each.columns is None for each in sources[: sources.index(having[0])])
            if is_first or "USING" not in self.join_types:
                return (having[0].columns or {})[names[-1]]._replace(source=having[0])
        if having or is_open or visible is not None:
            return None
        if len(names) == 1 and names[0] in self.aliases:
            return Meaning()
        is_a_struct = any(names[0] in (each.columns or ()) or each.columns is None for each in self.sources)
        if self.parent is None or (len(names) == 2 and (sources or is_a_struct or names[0] in self.aliases)):
            return None
        return self.parent.resolve(node)
