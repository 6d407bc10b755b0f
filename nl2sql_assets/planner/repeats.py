"""`repeated_rows`: an aggregate of one table's column, where the known keys show that a join repeats that table's rows.

From each row of that table, follow the equalities. A table whose key they fix adds one row at most. A table that only
refers to a fixed one can add many.
"""

from collections.abc import Iterator

from nl2sql_assets.combine.sql.editing import function_of
from nl2sql_assets.planner.keys import equal_sides
from nl2sql_assets.planner.names import Names
from nl2sql_assets.planner.scopes import Ref, Scan, Scope
from nl2sql_assets.project.split import Advice
from nl2sql_assets.sql.duckdb_tree import Tree, walk

_CHANGED_BY_REPEATS = ("sum", "avg", "mean", "count")


def repeated_rows(names: Names) -> Iterator[Advice]:
    for scope in names.scopes:
        calls = [each for each in scope.aggregates if function_of(each) in _CHANGED_BY_REPEATS and not each["distinct"]]
        for call in calls:
            refs = _refs(scope, [call.get("arguments"), call["filter"]])
            if not refs or len({ref.scan for ref in refs}) > 1 or not _takes_a_column(call.get("arguments")):
                continue
            if link := _Joins(scope).repeating(refs[0].scan):
                table, many = refs[0].scan.table, link.scan.table
                yield Advice(
                    code="repeated_rows",
                    column=refs[0].column.name,
                    message=f"{function_of(call)}() takes a row of {table} once for each of its rows in {many}, as "
                    f"{link.column.name} is not unique there. Group {many} by {link.column.name} in a CTE and join "
                    "that, or test it with EXISTS. To count rows, use count(DISTINCT …).",
                )


def _takes_a_column(arguments: object) -> bool:
    """A sum of ones and zeros counts the joined rows, whichever table its tests are about."""
    nodes = list(walk(arguments))
    tests = [check["when_expr"] for node in nodes for check in node.get("case_checks", ())]
    tested = set(map(id, walk(tests)))
    return any(node.get("class") == "COLUMN_REF" and id(node) not in tested for node in nodes)


def _refs(scope: Scope, item: object) -> list[Ref]:
    """Empty unless each name is a table's column, of rows that no query on the way has grouped."""
    meanings = [scope.resolve(each, scope.sources) for each in walk(item) if each.get("class") == "COLUMN_REF"]
    refs = [
        each.ref for each in meanings if each and each.ref and all(_keeps_its_rows(inner) for inner, _ in each.through)
    ]
    return refs if len(refs) == len(meanings) else []


def _keeps_its_rows(scope: Scope) -> bool:
    node = scope.node
    is_grouped = scope.aggregates or node["group_sets"] or node["aggregate_handling"] != "STANDARD_HANDLING"
    return not (is_grouped or scope.modifier("DISTINCT")) and scope.passes_filters


class _Joins:
    """Those of a query, and of the plain queries in its FROM."""

    def __init__(self, scope: Scope) -> None:
        self._equalities: list[tuple[Ref, Ref]] = []
        # The columns that have one value in a group, or that a condition of another kind may hold to one.
        self._fixed: set[Ref] = set()
        self._scans: set[Scan] = set()
        self._add(scope)
        is_all = scope.node["aggregate_handling"] == "FORCE_AGGREGATES"
        for node in scope.node["select_list"] if is_all or scope.node["group_sets"] else ():
            self._fixed.update(_refs(scope, node) if node["class"] == "COLUMN_REF" else ())
        self._fixed.update(_refs(scope, [each for each in scope.node["group_expressions"] if "column_names" in each]))

    def repeating(self, start: Scan) -> Ref | None:
        """The column by which another table's rows repeat those of this one."""
        single = {start}
        while more := {scan for scan in self._scans - single if self._has_one_row(scan, single)}:
            single |= more
        for scan in self._scans - single:
            for one in single:
                links = [(ours, theirs) for ours, theirs in self._equalities if (ours.scan, theirs.scan) == (scan, one)]
                is_its_key = any(key <= {theirs.column.written for _, theirs in links} for key in one.table.unique_keys)
                refers = any(ours.column.refers for ours, _ in links)
                if links and is_its_key and (scan.table.unique_keys or refers):
                    return links[0][0]
        return None

    def _has_one_row(self, scan: Scan, single: set[Scan]) -> bool:
        fixed = self._fixed | {
            ours for ours, theirs in self._equalities if theirs.scan in single or theirs in self._fixed
        }
        names = {ref.column.written for ref in fixed if ref.scan is scan}
        return any(key <= names for key in scan.table.unique_keys)

    def _add(self, scope: Scope) -> None:
        for source in scope.sources:
            self._scans.update([source.scan] if source.scan else [])
            for inner in {each.through[0][0] for each in (source.columns or {}).values() if each.through}:
                if _keeps_its_rows(inner):
                    self._add(inner)
        for conjunct in scope.conjuncts:
            sides: tuple[Tree, ...] = equal_sides(conjunct.node) or ()
            refs = [meaning.ref for side in sides if (meaning := conjunct.meaning(side)) and meaning.ref]
            if len(refs) == 2:
                self._equalities += [(refs[0], refs[1]), (refs[1], refs[0])]
            else:
                self._fixed.update(refs)
            # As in `p.id = (SELECT max(id) …)` or `p.at = (SELECT max(at) …)`, which pick one row.
            if any(each.get("subquery_type") == "SCALAR" for each in sides):
                self._scans -= {ref.scan for ref in refs}
