"""Level 3: a source joins its own tables."""

from nl2sql_assets.planner.conditions import Translator
from nl2sql_assets.planner.filters import filterable, operands
from nl2sql_assets.planner.reads import Draft, Read
from nl2sql_assets.planner.scopes import Ref, Scan, Scope


def join_at_the_source(draft: Draft) -> None:
    """Only to a row's own match, so that no more rows come. A query that ends at its source may join them all."""
    for scope in draft.names.scopes:
        if not scope.join_types <= {"INNER", "LEFT"}:
            continue
        scans = [source.scan for source in scope.preserved if source.scan and source.scan not in draft.names.whole]
        scans = [scan for scan in scans if draft.read_of[scan].dialect.computes]
        links = _links(draft, scope, scans)
        ends_there = (
            len(scans) == len(scope.sources)
            and len({scan.table.datasource for scan in scans}) == 1
            and (scope.node["group_sets"] or scope.modifier("LIMIT") or scope.aggregates)
        )
        free = sorted(scans, key=lambda scan: -scan.table.rows)
        while free:
            read = draft.read_of[free.pop(0)]
            while joined := next((scan for scan in free if _may_join(read, scan, links, bool(ends_there))), None):
                free.remove(joined)
                read.scans.append(joined)
                draft.read_of[joined] = read


def _links(draft: Draft, scope: Scope, scans: list[Scan]) -> list[tuple[Ref, Ref]]:
    """The pairs of columns that must be equal, and that one source can compare exactly. Each stands both ways."""
    links = []
    for conjunct in scope.conjuncts:
        if conjunct.node["type"] != "COMPARE_EQUAL" or "right" not in conjunct.node:
            continue
        one, other = (filterable(conjunct, conjunct.node[side]) for side in ("left", "right"))
        if not (one and other and one.scan in scans and other.scan in scans):
            continue
        both = Read([one.scan, other.scan])
        condition = Translator(both.dialect, draft.constants, operands(conjunct, both)).condition(conjunct.node)
        if condition and condition.is_exact and one.scan.table.datasource == other.scan.table.datasource:
            links += [(one, other), (other, one)]
    return links


def _may_join(read: Read, scan: Scan, links: list[tuple[Ref, Ref]], ends_there: bool) -> bool:
    matched = {other.column.written for one, other in links if one.scan in read.scans and other.scan is scan}
    key = set(scan.table.primary_key)
    return bool(matched) and (ends_there or (bool(key) and key <= matched))
