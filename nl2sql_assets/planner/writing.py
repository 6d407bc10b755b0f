"""A draft as a plan: each read's SQL, and the statement over their rows."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.planner.advice import join_tests
from nl2sql_assets.planner.keys import most_keys
from nl2sql_assets.planner.reads import Draft, Read
from nl2sql_assets.planner.scopes import Ref, Scan, Scope
from nl2sql_assets.planner.tables import Column, Table
from nl2sql_assets.project.split import KEYS, Split, TableQuery, table_mark, with_tables
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, parse, parse_expression, quoted, render

SAMPLE_ROWS = 5000
_ROW = "nl2sql_row"
_LONGEST_NAME = 60
_VARIABLE = re.compile(r"getvariable\('([\w^]+)(\[\])?'\)")


def split_of(
    draft: Draft, tree: Tree, parameters: Mapping[str, object], taken: Collection[str], *, whole: bool
) -> Split:
    """`taken` are the names of the statement's CTEs. With `whole`, every column is read."""
    draft.names.whole.update(draft.read_of if whole else ())
    outputs = {read: _output_names(draft.needed(read)) for read in draft.reads}
    queries: dict[str, TableQuery] = {}
    node_ids: dict[Read, str] = {}

    def node_id_of(read: Read) -> str:
        if read not in node_ids:
            inputs = {}
            if read.key_filter:
                giver = draft.read_of[read.key_filter.theirs.scan]
                inputs = {KEYS: f"{node_id_of(giver)}.{outputs[giver][read.key_filter.theirs]}"}
            query = _query(read, outputs[read], inputs)
            same = next((name for name, other in queries.items() if other == query), None)
            node_ids[read] = same or free_name(str(read.scans[0].table), {*taken, *queries})
            queries[node_ids[read]] = query
        return node_ids[read]

    tests = join_tests(draft, {read: node_id_of(read) for read in draft.reads}, outputs)
    for read in draft.reads:
        if len(read.scans) == 1:
            name_table(read.scans[0], node_id_of(read))
        else:
            scope = next(
                scope for scope in draft.names.scopes if any(each.scan is read.scans[0] for each in scope.sources)
            )
            _share_rows(read, scope, node_id_of(read), outputs[read], f"nl2sql_joined_{draft.reads.index(read)}")
    return Split(sub_queries=queries, sql=statement_text(tree, parameters), join_tests=tests)


def sample_query(table: Table, columns: Iterable[Column], rows: int = SAMPLE_ROWS) -> TableQuery | None:
    """The first rows of those columns whose values are sampled. None if there is none."""
    read = Read([Scan({}, table)], limit=rows + 1 if table.dialect.filters == "exact" else None)
    outputs = {Ref(read.scans[0], each): each.name for each in columns if each.has_values and not each.labels}
    if not outputs or not table.is_quickly_sampled:
        return None
    return _query(read, outputs, {}).model_copy(update={"max_rows": rows})


def free_name(wanted: str, taken: Collection[str]) -> str:
    """A node's name. It starts with a letter, and is none of the reserved ones."""
    stem = re.sub(r"[^A-Za-z0-9]+", "_", wanted).strip("_")[:_LONGEST_NAME]
    stem = stem if re.match(r"(?i)(?!result|manifest$|answer$)[a-z]", stem) else f"table_{stem}"
    used = set(map(str.lower, taken))
    return next(name for name in (stem, *(f"{stem}_{n}" for n in range(2, len(used) + 3))) if name.lower() not in used)


def name_table(scan: Scan, node_id: str) -> None:
    scan.node.update(catalog_name="", schema_name="", table_name=node_id)
    scan.node["qualified_name"]["path"] = [node_id]


def statement_text(tree: Tree, parameters: Mapping[str, object]) -> str:
    def placeholder(variable: re.Match[str]) -> str:
        name = variable[1].replace("^", "")
        return (
            f"list_value(:{name})"
            if variable[2] and not isinstance(parameters.get(name), list | tuple)
            else f"(:{name})"
        )

    return _VARIABLE.sub(placeholder, render(tree))


def _output_names(refs: Sequence[Ref]) -> dict[Ref, str]:
    """Joined tables may have columns of one name."""
    names: dict[Ref, str] = {}
    used = set()
    for number, ref in enumerate(refs):
        names[ref] = f"nl2sql_column_{number}" if folded_name(ref.column.name) in used else ref.column.name
        used.add(folded_name(ref.column.name))
    return names


def _query(read: Read, outputs: Mapping[Ref, str], inputs: dict[str, str]) -> TableQuery:
    first = read.scans[0].table
    types = {name: ref.column.enforced for ref, name in outputs.items()}
    types |= {name: each.type for name, each in (read.measures or {}).items()}
    ours = read.key_filter.ours.column if read.key_filter else None
    key_test = _key_test(read)
    sql, tables = first.query or (_sql(read, outputs, key_test), tuple(scan.table for scan in read.scans))
    names = list(dict.fromkeys(map(str, tables)))
    scans = [table.scan for table in tables if table.scan]
    return TableQuery(
        datasource=first.datasource,
        description=f"Rows of {' and '.join(names)}.",
        sql=with_tables(sql, [table.dialect.quoted(*table.path) for table in tables]),
        inputs=inputs,
        types={name: kind for name, kind in types.items() if kind},
        reuse_seconds=first.reuse_seconds,
        tables=names,
        columns={name: ref.column.written for ref, name in outputs.items()},
        key_test=key_test,
        most_keys=most_keys(read) if key_test else 0,
        key_type=None if ours is None else "uuid" if ours.kind == "uuid" else type_name(ours.field.type),
        scans=scans,
        marked_sql=sql if scans else None,
        equalities=dict(each.equality for each in read.conditions if each.equality),
    )


def _key_test(read: Read) -> str:
    """It has a line to itself, so that it can be left out."""
    if read.key_filter is None:
        return ""
    sql, column = read.operand(read.key_filter.ours)
    # The guard's readers find the column's type, and must see it bare.
    operand = column.as_text.format(sql) if read.scans[0].table.scan else sql
    return f"\n{'AND' if read.conditions else 'WHERE'} {operand} IN :{KEYS}"


def _sql(read: Read, outputs: Mapping[Ref, str], key_test: str) -> str:
    dialect, selected = read.dialect, []
    for ref, name in outputs.items():
        sql, column = read.operand(ref)
        value = column.as_selected(sql, dialect)
        selected.append(value + ("" if (value, name) == (sql, column.written) else f" AS {dialect.quoted(name)}"))
    selected += [f"{measure.sql} AS {name}" for name, measure in (read.measures or {}).items()]
    # A warehouse's table becomes a query, which needs a name.
    has_aliases = len(read.scans) > 1 or (read.scans[0].table.scan and dialect.filters in ("exact", "wider"))
    tables = [table_mark(number) + f" t{number + 1}" * bool(has_aliases) for number in range(len(read.scans))]
    is_grouped = read.measures is not None
    groups = []
    for sql, column in map(read.operand, outputs if is_grouped else ()):
        groups += [sql, *([] if column.is_exact else [dialect.as_bytes.format(column.as_text.format(sql))])]
    # With nothing to group by, a source gives a row even for no rows.
    having = read.having.sql if read.having else "count(*) > 0" if is_grouped and not groups else ""
    before = {
        "SELECT": ", ".join(selected) or f"{'count(*)' if is_grouped else 1} AS nl2sql_1",
        "\nFROM": ", ".join(tables),
        "\nWHERE": " AND ".join(condition.sql for condition in read.conditions),
    }
    after = {
        "\nGROUP BY": ", ".join(groups),
        "\nHAVING": having,
        "\nORDER BY": ", ".join(read.order),
        "\nLIMIT": "" if read.limit is None else str(read.limit),
    }
    return key_test.join("".join(f"{word} {text}" for word, text in part.items() if text) for part in (before, after))


def _share_rows(read: Read, scope: Scope, node_id: str, outputs: Mapping[Ref, str], name: str) -> None:
    """Each joined table becomes its columns of the numbered rows, matched by number. So no name has to change."""
    numbered = f"WITH {name} AS MATERIALIZED (SELECT *, row_number() OVER () AS {_ROW} FROM {quoted(node_id)}) SELECT 1"
    scope.node["cte_map"]["map"][:0] = _node_of(numbered)["cte_map"]["map"]
    aliases = [quoted(scan.node["alias"]) for scan in read.scans]
    for scan, alias in zip(read.scans, aliases, strict=True):
        columns = [
            f"{quoted(output)} AS {quoted(ref.column.name)}" for ref, output in outputs.items() if ref.scan is scan
        ]
        columns += list(read.measures or ()) if scan is read.scans[0] else []
        table = _node_of(f"FROM (SELECT {', '.join([*columns, _ROW])} FROM {name}) AS {alias}")["from_table"]
        scan.node.clear()
        scan.node.update(table)
    matched = parse_expression(
        " AND ".join(["true", *(f"{aliases[0]}.{_ROW} = {alias}.{_ROW}" for alias in aliases[1:])])
    )
    matched["children"] += filter(None, [scope.node["where_clause"]])
    scope.node["where_clause"] = matched


def _node_of(sql: str) -> Tree:
    return dict(parse(sql).tree["statements"][0]["node"])
