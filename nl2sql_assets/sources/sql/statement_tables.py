"""A database's tables as a statement sees them: each column's type, and what the database can be asked about it."""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

import pyarrow as pa

from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ, parse_type, type_name
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.combine.sql.views import distinct_in_any_case
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.databases.sqlite.declarations import declared_decimal, declared_origin, stored_type
from nl2sql_assets.planner.tables import Column, Kind, Table, roughly
from nl2sql_assets.project.config import OTHER_TABLES, TableRule
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.tables import Entries, folded
from nl2sql_assets.project.type_names import MAX_DIGITS
from nl2sql_assets.sources.sql.catalog import Catalog, CatalogColumn, CatalogTable, read_catalog
from nl2sql_assets.sources.sql.guarded import dialect_of
from nl2sql_assets.sources.sql.table_rules import TableRules, mistake, names_to_check
from nl2sql_assets.sources.timeout import within_timeout

_TEXT = pa.string()
# The first pattern that matches the start of a type's name. Any other type is text.
_POSTGRES_TYPES: tuple[tuple[str, pa.DataType, Kind], ...] = (
    ("anyarray", pa.null(), "other"),
    ("(smallint|integer|bigint)$", pa.int64(), "int"),
    ("oid$", pa.int64(), "other"),
    ("numeric$", pa.null(), "decimal"),
    ("real$", pa.float32(), "float"),
    ("double precision$", pa.float64(), "float"),
    ("boolean$", pa.bool_(), "bool"),
    ("bytea$", pa.binary(), "other"),
    ("date$", pa.date32(), "date"),
    ("time without", pa.time64("us"), "other"),
    ("timestamp without", TIMESTAMP, "timestamp"),
    ("timestamp with", TIMESTAMPTZ, "instant"),
    ("uuid$", _TEXT, "uuid"),
    ("(text|character|character varying|anyenum)$", _TEXT, "text"),
)
_MYSQL_TYPES: tuple[tuple[str, pa.DataType, Kind], ...] = (
    ("bigint.*unsigned", pa.null(), "int"),
    (r"(tiny|small|medium|big)?int\b", pa.int64(), "int"),
    ("year", pa.int64(), "other"),
    ("decimal", pa.null(), "decimal"),
    ("float$", pa.float32(), "float"),
    ("double$", pa.float64(), "float"),
    # With a stated size, the server compares them at that many places.
    ("float", pa.float32(), "other"),
    ("double", pa.float64(), "other"),
    ("datetime", TIMESTAMP, "timestamp"),
    ("date", pa.date32(), "date"),
    ("timestamp", TIMESTAMPTZ, "instant"),
    (r"bit|(var)?binary|\w*blob|geom|(multi)?(point|linestring|polygon)|vector", pa.binary(), "other"),
    (r"(var)?char|\w*text|enum", _TEXT, "text"),
)
# SQLite holds what it is given, so these go by the declaration alone.
_SQLITE_TYPES: tuple[tuple[str, pa.DataType, Kind], ...] = (
    ("BOOL", pa.bool_(), "other"),
    ("TIMESTAMPTZ|TIMESTAMP.* WITH TIME", TIMESTAMPTZ, "instant"),
    ("DATETIME|TIMESTAMP", TIMESTAMP, "timestamp"),
    ("DATE$", pa.date32(), "date"),
    (".*INT", pa.int64(), "int"),
    (".*(CHAR|CLOB|TEXT)", _TEXT, "text"),
    (".*(REAL|FLOA|DOUB)", pa.float64(), "float"),
)
_MOMENT_KINDS: dict[str, Kind] = {"date": "date", "timestamp": "timestamp", "timestamptz": "instant"}
# MySQL groups by a text's first bytes only.
_SHORT_TEXT = re.compile(r"enum|(var)?char\((\d\d?|1\d\d|2[0-4]\d|25[0-5])\)")


def tables_named(datasource: Datasource, names: Collection[str] | None) -> Iterator[tuple[list[str], Table]]:
    """Those that the tenant may see, each with the names that find it. With no `names`, all of them."""
    rules = datasource.settings.tables
    entries = Entries({OTHER_TABLES: TableRule()} if rules is None else rules)
    wanted = [*(entries.rules if names is None else names), *names_to_check(entries)]
    with within_timeout(datasource):
        catalog = read_catalog(
            datasource, dialect_of(datasource), wanted, default_schema=names is None and OTHER_TABLES in entries.rules
        )
    listed = TableRules(entries, catalog.tables)
    for table in catalog.tables:
        columns = [each for each in table.columns if each.is_readable] if rules is None else listed.columns(table)
        if columns and (names is None or not set(map(folded, names)).isdisjoint(map(folded, table.spellings()))):
            rule = TableRule() if rules is None else listed.rule(table)
            yield table.spellings(), _table(datasource, catalog, table, columns, rule, listed.entry(table))


def _table(
    datasource: Datasource,
    catalog: Catalog,
    table: CatalogTable,
    visible: list[CatalogColumn],
    rule: TableRule,
    entry: str | None,
) -> Table:
    dialect = datasource_url(datasource).get_backend_name()
    given = {folded(name): column.type for name, column in rule.columns.items()}
    if entry != OTHER_TABLES and not given.keys() <= {folded(column.name) for column in table.columns}:
        raise mistake(str(entry), "has a column in `columns` that the table does not have")
    columns = []
    for name, stored in zip(distinct_in_any_case([each.name for each in visible]), visible, strict=True):
        column = {"postgresql": _of_postgres, "mysql": _of_mysql, "sqlite": _of_sqlite}[dialect](name, stored, catalog)
        if (wanted := given.get(folded(stored.name))) and parse_type(wanted) != column.field.type:
            kind = _MOMENT_KINDS.get(wanted, "other") if dialect == "sqlite" else "other"
            column = Column(
                pa.field(name, parse_type(wanted)),
                stored.name,
                kind,
                wanted,
                is_loose=True,
                can_group=column.can_group,
                is_exact=column.is_exact,
            )
        if column.field.type == TIMESTAMP and datasource.settings.stored_time_zone:
            kind = "instant" if column.kind == "timestamp" else "other"
            column = replace(
                column, field=pa.field(name, TIMESTAMPTZ), kind=kind, enforced="timestamptz", is_loose=True
            )
        columns.append(replace(column, is_required=stored.name in table.primary_key and dialect != "sqlite"))
    rows = Table.rows if table.rows is None else max(table.rows, 1)
    return Table(
        datasource.name,
        (table.name,) if table.needs_no_schema else (table.schema, table.name),
        dialect,
        tuple(columns),
        tuple(table.primary_key),
        rows if rule.shared else roughly(rows),
        is_typed_by_values=dialect == "sqlite" and any(each.field.type == pa.null() for each in columns),
    )


def _of_postgres(name: str, stored: CatalogColumn, catalog: Catalog) -> Column:
    column = _typed(name, stored, stored.base_type, _POSTGRES_TYPES)
    if column.kind == "text" and not (stored.column_type.is_exact or stored.base_type == "anyenum"):
        return replace(column, kind="other", can_group=False)
    origin = {"character": Origin.PADDED, "uuid": Origin.UUID}.get(stored.base_type)
    as_text = "CAST({} AS text)" if stored.base_type in ("character", "anyenum") else "{}"
    return replace(column, field=marked(column.field, origin), as_text=as_text, is_unicode=catalog.is_unicode)


def _of_mysql(name: str, stored: CatalogColumn, _: Catalog) -> Column:
    column, declared, collation = (
        _typed(name, stored, stored.type, _MYSQL_TYPES),
        stored.type,
        stored.column_type.collation or "",
    )
    origin = Origin.BOOLEAN if declared.startswith("tinyint(1)") else Origin.UUID if declared == "uuid" else None
    column = replace(column, field=marked(column.field, Origin.PADDED if declared.startswith("char") else origin))
    if column.kind == "instant":
        # The server compares and groups these in the session's local time.
        return replace(column, is_loose=True, can_group=False)
    if column.kind != "text":
        return column
    if not collation.startswith(("utf8", "latin", "ascii")):
        return replace(column, kind="other", can_group=False)
    is_exact = stored.column_type.is_exact and not declared.startswith(("enum", "char"))
    return replace(
        column,
        is_exact=is_exact,
        is_unicode=collation.startswith("utf8mb4"),
        can_group=bool(_SHORT_TEXT.match(declared)),
    )


def _of_sqlite(name: str, stored: CatalogColumn, _: Catalog) -> Column:
    if decimal := declared_decimal(stored.type):
        return Column(
            pa.field(name, decimal), stored.name, "decimal", type_name(decimal), is_loose=True, can_group=True
        )
    usual = stored_type(stored.type)
    if usual in (None, pa.binary()) or stored.type.upper() == "ANY":
        # A view's computed column is declared as nothing, or as BLOB.
        return Column(pa.field(name, pa.null()), stored.name)
    column = _typed(name, stored, stored.type.upper(), (*_SQLITE_TYPES, ("", usual, "other")))
    origin = declared_origin(stored.type) if declared_origin(stored.type) == Origin.UUID else None
    return replace(
        column,
        field=marked(column.field, origin),
        enforced=type_name(column.field.type),
        is_loose=column.kind in _MOMENT_KINDS.values(),
        can_group=True,
        is_exact=stored.column_type.is_exact,
    )


def _typed(name: str, stored: CatalogColumn, declared: str, types: tuple[tuple[str, pa.DataType, Kind], ...]) -> Column:
    arrow_type, kind = next(
        ((each, kind) for pattern, each, kind in types if re.match(pattern, declared)), (_TEXT, "other")
    )
    size = re.search(r"\((\d+),(\d+)\)", stored.type) if kind == "decimal" else None
    if size and int(size[2]) <= int(size[1]) <= MAX_DIGITS:
        arrow_type = pa.decimal128(int(size[1]), int(size[2]))
    # Else NaN or a zero date would turn the column into text, but only if its row were read.
    may_not_fit = pa.types.is_decimal(arrow_type) or kind in _MOMENT_KINDS.values()
    enforced = type_name(arrow_type) if may_not_fit else None
    can_group = kind not in ("other", "float")
    return Column(
        pa.field(name, arrow_type),
        stored.name,
        kind,
        enforced,
        can_group=can_group,
        collation=stored.column_type.collation,
    )
