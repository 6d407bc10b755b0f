"""What one source is asked for, as the levels of pushdown work it out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from nl2sql_assets.combine.sql.editing import replace_with
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.planner.conditions import Condition, Operand
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.names import Names
from nl2sql_assets.planner.scopes import Ref, Scan, Scope, Source
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, walk


class Measure(NamedTuple):
    """An aggregate that the source works out."""

    sql: str
    type: str | None


class KeyFilter(NamedTuple):
    ours: Ref
    theirs: Ref


@dataclass(eq=False)
class Read:
    """One sub-query. Several scans are joined by their source, and the first has a row for each row of the join."""

    scans: list[Scan]
    conditions: list[Condition] = field(default_factory=list)
    key_filter: KeyFilter | None = None
    # None unless the source groups the rows, by all the columns that it gives. By name.
    measures: dict[str, Measure] | None = None
    having: Condition | None = None
    order: list[str] = field(default_factory=list)
    limit: int | None = None

    @property
    def dialect(self) -> Dialect:
        return self.scans[0].table.dialect

    @property
    def rows(self) -> float:
        return max(scan.table.rows for scan in self.scans)

    @property
    def share(self) -> float:
        """A guess at how many of its table's rows it gives."""
        share = prod(condition.share for condition in (*self.conditions, self.having) if condition)
        return min(share, (self.limit or self.rows) / self.rows)

    def operand(self, ref: Ref) -> Operand:
        table = f"t{self.scans.index(ref.scan) + 1}." if len(self.scans) > 1 else ""
        return Operand(table + self.dialect.quoted(ref.column.written), ref.column)


class Draft:
    """A statement on its way to being split. Each level changes it, and keeps its answer."""

    def __init__(self, names: Names, scans: Iterable[Scan], constants: Constants) -> None:
        self.names = names
        self.constants = constants
        self.read_of = {scan: Read([scan]) for scan in scans}
        names.whole.update(scan for scan in self.read_of if scan.table.reuse_seconds or scan.table.query)
        self._gone: set[int] = set()
        self._uses = [(use.node, self._refs_of(*use)) for use in names.uses]

    @property
    def reads(self) -> list[Read]:
        return list(dict.fromkeys(self.read_of.values()))

    def replace(self, node: Tree, sql: str, keeping: Tree | None = None) -> None:
        """In the statement, which then no longer uses the columns that the node did, but for those of one part."""
        self._gone |= set(map(id, walk(node))) - set(map(id, walk(keeping)))
        replace_with(node, sql)

    def needed(self, read: Read, without: Iterable[Tree] = ()) -> list[Ref]:
        """The columns that the statement uses, apart from those uses that are inside these nodes."""
        gone = self._gone | set(map(id, walk(list(without))))
        used = {ref for node, refs in self._uses if id(node) not in gone for ref in refs}
        every = (Ref(scan, column) for scan in read.scans for column in scan.table.columns)
        return [ref for ref in every if ref in used or ref.scan in self.names.whole]

    def _refs_of(self, node: Tree, scope: Scope | None, visible: Sequence[Source] | None) -> list[Ref]:
        """All that a name may mean."""
        parts = set(map(folded_name, node["column_names"]))
        meaning = scope.resolve(node, visible) if scope else None
        if meaning is not None:
            return [meaning.ref] if meaning.ref else []
        # A table's name by itself is its whole row.
        last = folded_name(node["column_names"][-1])
        self.names.whole.update(scan for source in self.names.sources if source.alias == last for scan in source.scans)
        return [
            Ref(scan, each) for scan in self.read_of for each in scan.table.columns if folded_name(each.name) in parts
        ]
