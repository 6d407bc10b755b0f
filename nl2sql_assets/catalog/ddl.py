"""The catalog as CREATE TABLE text, which a model reads in far fewer tokens than JSON."""

import json
import re
from collections.abc import Iterator
from functools import cache

from nl2sql_assets.catalog.models import Catalog, ColumnDescription, TableDescription
from nl2sql_assets.sql.duckdb_tree import empty_database, quoted


def as_ddl(catalog: Catalog) -> str:
    lines = [_comment(f"time_zone {catalog.time_zone}, today {catalog.today}")]
    for name, datasource in catalog.datasources.items():
        if about := datasource.error or datasource.description:
            lines.append(_comment(f"{name}: {about}"))
        for table_name, table in datasource.tables.items():
            lines += [_comment(table.description)] if table.description else []
            if table.columns:
                parts = ", ".join(_parts(table, name, catalog))
                lines.append(f"CREATE TABLE {_path(f'{name}.{table_name}')} ({parts});")
    for name, plan in catalog.plans.items():
        lines.append(
            _comment(f"saved plan {name} {json.dumps(plan.parameters, ensure_ascii=False)} {plan.description or ''}")
        )
    return "\n".join([*lines, *([_comment(catalog.note)] if catalog.note else []), ""])


def _parts(table: TableDescription, datasource: str, catalog: Catalog) -> Iterator[str]:
    keys = [(table.primary_key, "PRIMARY KEY", "")] if table.primary_key else []
    for key in table.foreign_keys:
        is_ours = (
            key.table.partition(".")[0] not in catalog.datasources
            or key.table in catalog.datasources[datasource].tables
        )
        target = _path(f"{datasource}.{key.table}" if is_ours else key.table)
        keys.append(
            (key.columns, "FOREIGN KEY", f"REFERENCES {target}({', '.join(map(_name, key.referenced_columns))})")
        )
    for column in table.columns:
        own = [target or kind for columns, kind, target in keys if columns == [column.name]]
        yield " ".join([_name(column.name), column.sql_type, *own, *_about(column)])
    for columns, kind, target in keys:
        if len(columns) > 1:
            yield f"{kind} ({', '.join(map(_name, columns))}) {target}".rstrip()


def _about(column: ColumnDescription) -> list[str]:
    values = ", ".join("'" + value.replace("'", "''") + "'" for value in column.values or ())
    text = " ".join(filter(None, (column.description, values)))
    # No text may end the comment, or open another.
    return [f"/* {_one_line(text).replace('*/', '* /').replace('/*', '/ *')} */"] if text else []


def _comment(text: str) -> str:
    return f"-- {_one_line(text)}".rstrip()


def _one_line(text: str) -> str:
    return " ".join(text.splitlines())


def _path(name: str) -> str:
    return ".".join(map(_name, name.split(".", 2)))


def _name(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name) and name.lower() not in _keywords() else quoted(name)


@cache
def _keywords() -> frozenset[str]:
    with empty_database() as connection:
        sql = "SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')"
        return frozenset(word for (word,) in connection.execute(sql).fetchall())
