"""A draft as a plan: each read's SQL, and the statement over their rows."""

import re
from collections.abc import Collection, Mapping, Sequence

from nl2sql_assets.planner.keys import most_keys
from nl2sql_assets.planner.reads import Draft, Read
from nl2sql_assets.planner.scopes import Ref, Scan, Scope
from nl2sql_assets.project.split import KEYS, Split, TableQuery
from nl2sql_assets.sql.duckdb_tree import Tree, folded_name, parse, parse_expression, quoted, render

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

    for read in draft.reads:
        if len(read.scans) == 1:
            name_table(read.scans[0], node_id_of(read))
        else:
            scope = next(
                scope for scope in draft.names.scopes if any(each.scan is read.scans[0] for each in scope.sources)
            )
            _share_rows(read, scope, node_id_of(read), outputs[read], f"nl2sql_joined_{draft.reads.index(read)}")
    return Split(sub_queries=queries, sql=statement_text(tree, parameters))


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
            f"list_value(:{name})" if variable[2] and not isinstance(parameters[name], list | tuple) else f"(:{name})"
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
    measures = read.measures or {}
    types = {name: ref.column.enforced for ref, name in outputs.items()} | {
        name: each.type for name, each in measures.items()
    }
    keys = [f"{read.operand(read.key_filter.ours).sql} IN :{KEYS}"] if read.key_filter else []
    return TableQuery(
        datasource=read.scans[0].table.datasource,
        description=f"Rows of {' and '.join(dict.fromkeys(str(scan.table) for scan in read.scans))}.",
        sql=_sql(read, outputs, keys),
        inputs=inputs,
        types={name: kind for name, kind in types.items() if kind},
        tables=list(dict.fromkeys(str(scan.table) for scan in read.scans)),
        columns={name: ref.column.name for ref, name in outputs.items() if name != ref.column.name},
        sql_without_keys=_sql(read, outputs, []) if keys else None,
        most_keys=most_keys(read) if keys else 0,
    )


def _sql(read: Read, outputs: Mapping[Ref, str], keys: list[str]) -> str:
    dialect, is_joined = read.dialect, len(read.scans) > 1
    selected = [
        read.operand(ref).sql + ("" if name == ref.column.written else f" AS {dialect.quoted(name)}")
        for ref, name in outputs.items()
    ]
    selected += [f"{measure.sql} AS {name}" for name, measure in (read.measures or {}).items()]
    tables = [
        ".".join(map(dialect.quoted, scan.table.path)) + (f" AS t{number}" if is_joined else "")
        for number, scan in enumerate(read.scans, 1)
    ]
    is_grouped = read.measures is not None
    groups = []
    for sql, column in map(read.operand, outputs if is_grouped else ()):
        groups += [sql, *([] if column.is_exact else [dialect.as_bytes.format(sql)])]
    # With nothing to group by, a source gives a row even for no rows.
    having = read.having.sql if read.having else "count(*) > 0" if is_grouped and not groups else ""
    clauses = {
        "SELECT": ", ".join(selected) or f"{'count(*)' if is_grouped else 1} AS nl2sql_1",
        "FROM": ", ".join(tables),
        "WHERE": " AND ".join([*(condition.sql for condition in read.conditions), *keys]),
        "GROUP BY": ", ".join(groups),
        "HAVING": having,
        "ORDER BY": ", ".join(read.order),
        "LIMIT": "" if read.limit is None else str(read.limit),
    }
    return "\n".join(f"{keyword} {text}" for keyword, text in clauses.items() if text)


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
