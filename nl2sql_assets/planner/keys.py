"""Level 2: a source is asked only for the rows whose key another source has given."""

from collections.abc import Iterator
from typing import NamedTuple

from nl2sql_assets.planner.filters import filterable
from nl2sql_assets.planner.reads import Draft, KeyFilter, Read
from nl2sql_assets.planner.scopes import Conjunct, Meaning, Ref, Scope
from nl2sql_assets.planner.tables import EXACT_NUMBERS, Column
from nl2sql_assets.sql.duckdb_tree import Tree

# A read that gives less of its table than this is worth waiting for.
_SELECTIVE = 0.6
# With fewer rows than this, reading them all is quicker than waiting.
_FEW_ROWS = 200
_SHORT_LIST = 5000
_MOST_KEYS = 100_000


class _Edge(NamedTuple):
    giver: Read
    taker: Read
    key_filter: KeyFilter


def pass_keys(draft: Draft) -> None:
    """The reads that give least go first. Each takes keys from one other at most, so that one index serves."""
    pairs = [pair for scope in draft.names.scopes for conjunct in scope.conjuncts for pair in _key_filters(conjunct)]
    edges = [_Edge(draft.read_of[pair.theirs.scan], draft.read_of[pair.ours.scan], pair) for pair in pairs]
    edges = [edge for edge in edges if edge.taker.dialect.computes and edge.taker.limit is None]
    # What the keys that a read takes will leave of it.
    left = dict.fromkeys(draft.reads, 1.0)
    pending = list(draft.reads)

    def share(read: Read) -> float:
        return read.share * left[read]

    while pending:
        giver = min(pending, key=lambda read: (share(read) >= _SELECTIVE, read.rows * share(read)))
        pending.remove(giver)
        for _, taker, key_filter in (edge for edge in edges if edge.giver is giver and edge.taker in pending):
            onward = [edge.taker.rows for edge in edges if edge.giver is taker and edge.taker in pending]
            # A much smaller table is read whole in the time that it would wait.
            if max([taker.rows, *onward]) < max(_FEW_ROWS, min(giver.rows / 10, _MOST_KEYS)):
                continue
            leaves = _leaves(giver, taker, key_filter, share(giver))
            if leaves < left[taker]:
                taker.key_filter, left[taker] = key_filter, leaves


def _leaves(giver: Read, taker: Read, key_filter: KeyFilter, share: float) -> float:
    """A guess at how many of the taker's rows have one of the keys. 1 if it is not worth waiting for them."""
    keys = giver.rows * share
    is_handed_on = giver.key_filter is not None and giver.key_filter.ours == key_filter.theirs
    if not (giver.having or is_handed_on or _is_unique(key_filter.theirs)):
        # Many rows have each key, so a part of the rows still has most of the keys.
        share = max(share, keys / key_filter.ours.scan.table.rows) if _is_unique(key_filter.ours) else share * 2
        share = share if keys <= 5 * _MOST_KEYS else 1
    if share < _SELECTIVE:
        return share
    # A whole table can be a short list of another's keys, as an upload often is.
    return 0.99 if keys <= min(_SHORT_LIST, taker.rows / 10) else 1


def _is_unique(ref: Ref) -> bool:
    return ref.scan.table.primary_key == (ref.column.written,)


def most_keys(read: Read) -> int:
    """With more, a scan of the table is quicker than looking each up."""
    return int(min(max(read.rows / 10, 1000), read.dialect.most_keys))


def _key_filters(conjunct: Conjunct) -> Iterator[KeyFilter]:
    node = conjunct.node
    inner = conjunct.scope.inner.get(id(node))
    pairs: list[tuple[Ref | None, Meaning | None]] = []
    if sides := equal_sides(node):
        pairs = [(filterable(conjunct, one), conjunct.meaning(other)) for one, other in (sides, sides[::-1])]
    elif inner and node.get("subquery_type") == "ANY" and node["comparison_type"] == "COMPARE_EQUAL":
        selected = inner.resolve(inner.node["select_list"][0], inner.sources)
        pairs = [(filterable(conjunct, node["child"]), selected)]
        if selected and selected.source in inner.preserved and selected.passes_filters and inner.passes_filters:
            pairs += [(selected.ref, conjunct.meaning(node["child"]))] if conjunct.targets else []
    elif inner and node.get("subquery_type") == "EXISTS" and _has_no_row_without_one(inner):
        equalities = [
            (each, sides) for each in inner.conjuncts if each.is_in_where and (sides := equal_sides(each.node))
        ]
        pairs = [
            (_outer_ref(conjunct, each, one), inner.resolve(other, inner.sources))
            for each, sides in equalities
            for one, other in (sides, sides[::-1])
        ]
    for ours, theirs in pairs:
        if ours and theirs and theirs.ref and _keys_match(ours.column, theirs.ref.column):
            yield from [] if ours.scan.table.is_typed_by_values else [KeyFilter(ours, theirs.ref)]


def equal_sides(node: Tree) -> tuple[Tree, Tree] | None:
    is_equality = node["class"] == "COMPARISON" and node["type"] == "COMPARE_EQUAL" and "right" in node
    return (node["left"], node["right"]) if is_equality else None


def _outer_ref(outer: Conjunct, inner: Conjunct, node: Tree) -> Ref | None:
    meaning = inner.meaning(node)
    return filterable(outer, node) if meaning and meaning.source in outer.targets else None


def _has_no_row_without_one(scope: Scope) -> bool:
    """An aggregate gives a row even of none."""
    is_bare = all(item["class"] in ("CONSTANT", "STAR", "COLUMN_REF") for item in scope.node["select_list"])
    return is_bare and not (scope.node["having"] or scope.node["group_sets"] or scope.node["modifiers"])


def _keys_match(ours: Column, theirs: Column) -> bool:
    """Whether the source finds each value that DuckDB takes for equal to a key."""
    if ours.is_loose:
        return False
    if ours.kind in EXACT_NUMBERS:
        return theirs.kind in EXACT_NUMBERS
    return ours.kind == theirs.kind and ours.kind in ("text", "uuid", "date", "timestamp", "instant")
