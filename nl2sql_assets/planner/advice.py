"""Mistakes that only the rows can show: a text that its column does not have, and a join in which no key meets."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy

from nl2sql_assets.combine.sql.editing import replace_with, sql_of
from nl2sql_assets.planner.constants import Constants
from nl2sql_assets.planner.filters import filterable
from nl2sql_assets.planner.keys import equal_sides
from nl2sql_assets.planner.names import Names
from nl2sql_assets.planner.reads import Draft, Read
from nl2sql_assets.planner.scopes import Conjunct, Ref
from nl2sql_assets.project.split import Advice, JoinTest
from nl2sql_assets.sql.duckdb_tree import Tree, quoted, walk

_EQUALITIES = ("COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_DISTINCT_FROM", "COMPARE_NOT_DISTINCT_FROM")
_MOST_TEXTS = 20
_MOST_JOINS = 10


def compared_texts(names: Names, constants: Constants) -> Iterator[tuple[Ref, list[str], bool]]:
    """Each text column that is compared with constants, and whether no row of its table is read unless one has it."""
    for scope in names.scopes:
        required = {id(each.node): each for each in scope.conjuncts if equal_sides(each.node)}
        uses = {id(use.node): use for use in names.uses if use.scope is scope}
        for node in walk(
            [scope.node[key] for key in ("select_list", "from_table", "where_clause", "having", "qualify")]
        ):
            for column, others in _comparisons(node):
                meaning = scope.resolve(column, uses[id(column)].visible) if id(column) in uses else None
                if not (meaning and meaning.ref and meaning.ref.column.has_values):
                    continue
                values = others(constants)
                if texts := [each for each in values[:_MOST_TEXTS] if isinstance(each, str) and each]:
                    yield meaning.ref, texts, id(node) in required and bool(filterable(required[id(node)], column))


def _comparisons(node: Tree) -> Iterator[tuple[Tree, Callable[[Constants], list[object]]]]:
    if node.get("type") in _EQUALITIES and "right" in node:
        yield node["left"], lambda constants: [constants.value(node["right"])]
        yield node["right"], lambda constants: [constants.value(node["left"])]
    elif node.get("type") in ("COMPARE_IN", "COMPARE_NOT_IN"):
        yield node["children"][0], lambda constants: list(map(constants.value, node["children"][1 : _MOST_TEXTS + 1]))
    elif node.get("subquery_type") == "ANY":
        yield node["child"], lambda constants: constants.members(node["subquery"]["node"]) or []


def join_tests(draft: Draft, node_ids: Mapping[Read, str], outputs: Mapping[Read, Mapping[Ref, str]]) -> list[JoinTest]:
    """For each equality between two sources, a query over their sub-queries that is true if no key meets."""
    tests = []
    for conjunct in (each for scope in draft.names.scopes for each in scope.conjuncts if each.targets):
        sides = [_side(draft, conjunct, side, outputs) for side in equal_sides(conjunct.node) or ()]
        pair = [side for side in sides if side]
        if len(pair) < 2 or pair[0][0].scan.table.datasource == pair[1][0].scan.table.datasource:
            continue
        rows, has_keys, taker = [], [], None
        for number, (ref, key) in enumerate(pair):
            read = draft.read_of[ref.scan]
            rows.append(f"(SELECT {key} AS k FROM {quoted(node_ids[read])})")
            if read.key_filter == (ref, pair[1 - number][0]):
                taker = node_ids[read]
            # If the other side's keys are all that it was asked by, it has no rows just when none of them met.
            if taker != node_ids[read] or read.conditions or read.having:
                has_keys.append(f"EXISTS (FROM {rows[-1]} WHERE k IS NOT NULL)")
        one, other = (f"{ref.scan.table}.{ref.column.name}" for ref, _ in pair)
        message = (
            f"No value of {one} met one of {other}, so the join found nothing. If they spell their keys differently, "
            "look at a few of each, and convert one side."
        )
        sql = " AND ".join([*has_keys, f"NOT EXISTS (FROM {rows[0]} a JOIN {rows[1]} b ON a.k = b.k)"])
        tests.append(JoinTest(sql=f"SELECT {sql}", taker=taker, advice=Advice(code="no_match", message=message)))
    return tests[:_MOST_JOINS]


def _side(
    draft: Draft, conjunct: Conjunct, node: Tree, outputs: Mapping[Read, Mapping[Ref, str]]
) -> tuple[Ref, str] | None:
    """A column of the one table that it is made of, and its SQL over that table's sub-query."""
    copy, refs = deepcopy(node), []
    for part in list(walk(copy)):
        if part.get("class") == "SUBQUERY" or part.get("function_name") == "getvariable":
            return None
        if part.get("class") == "COLUMN_REF":
            meaning = conjunct.meaning(part)
            ref = meaning.ref if meaning and meaning.source in conjunct.visible else None
            if ref is None or ref not in outputs[draft.read_of[ref.scan]]:
                return None
            refs.append(ref)
            replace_with(part, quoted(outputs[draft.read_of[ref.scan]][ref]))
    return (refs[0], sql_of(copy)) if len({ref.scan for ref in refs}) == 1 else None
