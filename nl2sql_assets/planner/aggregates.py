"""Level 3: a source groups its rows, and keeps only the first of them.

It groups by every column that the statement uses outside of the aggregates, and DuckDB groups those groups again. So
GROUP BY, HAVING, ORDER BY and joins to other sources stay as they are written.
"""

from collections.abc import Callable

from nl2sql_assets.combine.sql.editing import literal_kind, sql_of
from nl2sql_assets.planner.conditions import Operand, Translator
from nl2sql_assets.planner.functions import ROW_MAKERS, volatile_names
from nl2sql_assets.planner.measures import ROWS, Measures, Parts, in_order
from nl2sql_assets.planner.reads import Draft, Measure, Read
from nl2sql_assets.planner.scopes import Ref, Scope
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, quoted, walk

# These give the same however often a row comes.
_BLIND_TO_REPEATS = ("min", "max", "bool_and", "bool_or")
_MOST_FIRST_ROWS = 100_000


def aggregate_at_the_source(draft: Draft) -> None:
    for scope in draft.names.scopes:
        reads = list(dict.fromkeys(draft.read_of[source.scan] for source in scope.sources if source.scan))
        reads = [
            read
            for read in reads
            if read.dialect.computes and not any(scan.table.is_typed_by_values for scan in read.scans)
        ]
        if not scope.join_types <= {"INNER", "LEFT"} or scope.function_names & volatile_names():
            continue
        for read in sorted(reads, key=lambda read: -read.rows):
            if _is_grouped(scope) or _wants_each_row_once(scope):
                # One at most, as each read's groups count the other's rows.
                if _group(draft, scope, read):
                    break
            elif _is_all_of(scope, read):
                _keep_the_first(draft, scope, read, _columns(scope, read))


def _is_grouped(scope: Scope) -> bool:
    return bool(scope.aggregates or scope.node["group_expressions"])


def _wants_each_row_once(scope: Scope) -> bool:
    distinct = scope.modifier("DISTINCT")
    is_distinct = distinct is not None and not distinct["distinct_on_targets"]
    return (is_distinct or scope.ignores_repeats) and not scope.has_windows


def _is_all_of(scope: Scope, read: Read) -> bool:
    """Whether the read gives just the rows that the query's FROM and WHERE do."""
    return (
        {source.scan for source in scope.preserved} == set(read.scans)
        and len(scope.sources) == len(read.scans)
        and all(conjunct.is_applied for conjunct in scope.conjuncts)
    )


def _group(draft: Draft, scope: Scope, read: Read) -> bool:
    """Returns whether the source was given the work."""
    measures = Measures(read.dialect, draft.constants, _columns(scope, read))
    split = [(call, parts) for call in scope.aggregates if (parts := measures.parts(call))]
    if not all(source in scope.preserved for source in scope.sources if source.scan in read.scans):
        # A CASE may give a value for the NULLs that an outer join fills in.
        split = [
            (call, parts)
            for call, parts in split
            if not any(each.get("class") == "CASE" for each in walk(call["arguments"]))
        ]
        split = [
            (call, parts)
            for call, parts in split
            if parts.measures == [ROWS] or any("column_names" in each for each in walk(call["arguments"]))
        ]
    kept = [call for call in scope.aggregates if not any(call is each for each, _ in split)]
    if not all(call["distinct"] or call["function_name"].lower() in _BLIND_TO_REPEATS for call in kept):
        return False
    if draft.names.whole & set(read.scans) or any(map(_may_aggregate_outer_rows, scope.inner.values())):
        return False
    if any(each.get("class") == "SUBQUERY" for call, _ in split for each in walk(call)):
        return False
    keys = draft.needed(read, without=[call["arguments"] for call, _ in split])
    primary_key = {
        Ref(read.scans[0], each)
        for each in read.scans[0].table.columns
        if each.written in read.scans[0].table.primary_key
    }
    if not all(key.column.can_group for key in keys) or (primary_key and primary_key <= set(keys)):
        return False

    if keys and _is_grouped(scope) and _is_all_of(scope, read) and set(keys) <= _grouping_columns(scope):
        _filter_the_groups(draft, scope, read, {id(call): parts for call, parts in split if not call["filter"]})
    names: dict[Measure, str] = {}
    for call, parts in split:
        columns = [names.setdefault(each, f"nl2sql_{len(names) + 1}") for each in parts.measures]
        only = f" FILTER ({sql_of(call['filter'])})" if call["filter"] else ""
        table = quoted(read.scans[0].node["alias"])
        draft.replace(
            call, parts.together.format(*(f"{table}.{name}" for name in columns), only=only), keeping=call["filter"]
        )
    read.measures = {name: measure for measure, name in names.items()}
    return True


def _may_aggregate_outer_rows(inner: Scope) -> bool:
    """An aggregate of an outer query's columns belongs to that query, wherever it stands."""
    for call in inner.aggregates:
        columns = [each for each in walk(call) if each.get("class") == "COLUMN_REF"]
        if columns and not any(inner.resolve(each, inner.sources) for each in columns):
            return True
    return any(map(_may_aggregate_outer_rows, inner.inner.values()))


def _filter_the_groups(draft: Draft, scope: Scope, read: Read, split: dict[int, Parts]) -> None:
    """For groups that are the statement's own."""

    def aggregate(node: Tree) -> Operand | None:
        meaning = scope.resolve(node)
        if meaning and meaning.source is None:
            node = scope.aliases.get(folded_name(node["column_names"][0]), node)
        return split[id(node)].operand if id(node) in split else None

    if scope.node["having"]:
        read.having = Translator(read.dialect, draft.constants, aggregate).condition(scope.node["having"])
    if not scope.node["having"] or (read.having and read.having.is_exact):
        _keep_the_first(draft, scope, read, lambda node: aggregate(node) or _columns(scope, read)(node))


def _keep_the_first(draft: Draft, scope: Scope, read: Read, operand_of: Callable[[Tree], Operand | None]) -> None:
    limit = scope.modifier("LIMIT")
    if (
        not limit
        or limit["limit_type"] != "ROW_COUNT"
        or scope.modifier("DISTINCT")
        or scope.has_windows
        or scope.ignores_repeats
    ):
        return
    counts = [
        draft.constants.value(limit["limit"]) if limit["limit"] else None,
        draft.constants.value(limit["offset"]) if limit["offset"] else 0,
    ]
    wanted = [count for count in counts if type(count) is int and count >= 0]
    if len(wanted) < 2 or sum(wanted) > _MOST_FIRST_ROWS or scope.function_names & ROW_MAKERS:
        return
    order = []
    for each in (scope.modifier("ORDER") or {}).get("orders", ()):
        selected = _selected(scope, each["expression"], by_alias=True)
        operand = selected and operand_of(selected)
        sql = operand and in_order(operand, read.dialect)
        if not sql:
            return
        direction = " DESC" if each["type"] == "DESCENDING" else ""
        are_nulls_last = each["null_order"] == "NULLS LAST" or (each["null_order"] != "NULLS FIRST" and not direction)
        if read.dialect.has_nulls_last:
            order.append(f"{sql}{direction} NULLS {'LAST' if are_nulls_last else 'FIRST'}")
        else:
            # These sources take NULL for the least value.
            is_usual = are_nulls_last == bool(direction) or (operand and operand.column.is_required)
            order += [f"{sql} IS NULL{'' if are_nulls_last else ' DESC'}"] * (not is_usual) + [f"{sql}{direction}"]
    read.order, read.limit = order, sum(wanted)


def _grouping_columns(scope: Scope) -> set[Ref]:
    """Those that it groups by as they are, in every one of its groups."""
    if len(scope.node["group_sets"]) > 1:
        return set()
    is_all = scope.node["aggregate_handling"] == "FORCE_AGGREGATES"
    items = (
        scope.node["select_list"]
        if is_all
        else [_selected(scope, each, by_alias=False) for each in scope.node["group_expressions"]]
    )
    return {meaning.ref for item in items if item and (meaning := scope.resolve(item, scope.sources)) and meaning.ref}


def _selected(scope: Scope, node: Tree, *, by_alias: bool) -> Tree | None:
    """What an item of an ORDER BY or GROUP BY stands for. Only the first prefers an alias to a column."""
    items = scope.node["select_list"]
    has_stars = any(each.get("class") == "STAR" for each in walk(items))
    if literal_kind(node) == "INTEGER":
        return (
            None
            if has_stars or not 0 < int(node["literal"]["text"]) <= len(items)
            else items[int(node["literal"]["text"]) - 1]
        )
    name = folded_name(".".join(node.get("column_names", ())))
    outputs = [each for each in items if folded_name(each["alias"] or each.get("column_names", ["\0"])[-1]) == name]
    is_changed = any(
        each.get("class") == "STAR" and (each["replace_list"] or each["rename_list"] or each["columns"])
        for each in walk(items)
    )
    if len(outputs) > 1 or is_changed or (outputs and outputs[0]["alias"] and has_stars):
        return None
    return outputs[0] if outputs and (by_alias or not scope.resolve(node, scope.sources)) else node


def _columns(scope: Scope, read: Read) -> Callable[[Tree], Operand | None]:
    def operand_of(node: Tree) -> Operand | None:
        meaning = scope.resolve(node, scope.sources)
        return read.operand(meaning.ref) if meaning and meaning.ref and meaning.ref.scan in read.scans else None

    return operand_of
