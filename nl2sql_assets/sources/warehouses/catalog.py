"""A warehouse's tables: from its backend's own query, or else from SQLAlchemy."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any, NamedTuple

import sqlalchemy as sa

from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.connections import connect, connection_failure, create_engine, datasource_url
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.errors import QueryError, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.catalog import Catalog, CatalogColumn, CatalogTable
from nl2sql_assets.sql.guard.tree import ColumnType
from nl2sql_assets.streaming.background import produced

_BATCH_ROWS = 10_000
# The first that a type is one of holds. Long text and enums cannot be compared everywhere.
_TYPE_NAMES: tuple[tuple[Any, str], ...] = (
    (sa.Integer, "int"),
    (sa.Float, "float"),
    (sa.Boolean, "bool"),
    (sa.Date, "date"),
    ((sa.Text, sa.Enum, sa.CHAR, sa.NCHAR), "text"),
    (sa.String, "varchar"),
    ((sa.LargeBinary, sa.BINARY, sa.VARBINARY), "bytes"),
)


class _Row(NamedTuple):
    """What a backend's `columns_sql` selects, in the order of each table's columns."""

    schema: str
    table: str
    in_default_schema: bool
    is_view: bool
    table_description: str | None
    rows: float | None
    column: str
    type: str
    description: str | None
    # Whether = tells all of its texts apart.
    is_exact: bool
    is_in_key: bool
    # Whether reading it cannot fail, as working it out could.
    is_stored: bool


def read_warehouse(datasource: Datasource, names: Collection[str], *, default_schema: bool = False) -> Catalog:
    """The tables with these names (`table` or `schema.table`) in any letter case, and perhaps more."""
    url = datasource_url(datasource)
    backend = backend_for(url.get_backend_name())
    schemas = {backend.default_schema(url), *(name.rpartition(".")[0].lower() for name in names)} - {""}
    bare_names = {name.rpartition(".")[2].lower() for name in names}
    if backend.columns_sql is None:
        rows = _reflected(datasource, schemas, None if default_schema else bare_names)
    else:
        values = {"schemas": ["", *schemas], "tables": ["", *bare_names], "default_schema": default_schema}
        try:
            batches = list(SqlAlchemyAdapter(datasource).execute_batches(backend.columns_sql, values, _BATCH_ROWS))
        except QueryError as error:
            raise SourceError(f"The tables cannot be listed. {error}") from None
        rows = [_Row(*row) for batch in batches for row in zip(*(each.to_pylist() for each in batch), strict=True)]
    tables: dict[tuple[str, str], CatalogTable] = {}
    for row in rows:
        table = tables.setdefault((row.schema, row.table), _table(row))
        kind = ColumnType(row.type, None, None, row.is_exact, row.is_stored)
        table.columns.append(CatalogColumn(row.column, kind, row.description, True, False, row.type))
        table.primary_key += [row.column] * row.is_in_key
    return Catalog(
        [tables[place] for place in sorted(tables)],
        url.get_backend_name(),
        planning_dialect(datasource),
        is_unicode=backend.columns_sql is not None,
    )


def planning_dialect(datasource: Datasource) -> Dialect:
    url = datasource_url(datasource)
    dialect = backend_for(url.get_backend_name()).dialect
    if dialect.filters == "exact":
        return dialect
    names = create_engine(url, writable=False).dialect.identifier_preparer
    return replace(dialect, quotes=names.initial_quote + names.final_quote)


def _table(row: _Row) -> CatalogTable:
    return CatalogTable(
        row.schema,
        row.table,
        row.table_description,
        in_default_schema=row.in_default_schema,
        needs_no_schema=row.in_default_schema,
        any_case=True,
        is_view=row.is_view,
        is_derived=row.is_view,
        is_child=False,
        is_parent=False,
        is_system=False,
        rows=row.rows,
    )


def _reflected(datasource: Datasource, schemas: set[str], names: set[str] | None) -> list[_Row]:
    def reflect(put: Callable[[list[_Row]], None]) -> None:
        with closing(connect(datasource)) as connection:
            try:
                put(list(_inspected(sa.inspect(connection), schemas, names)))
            except sa.exc.SQLAlchemyError as error:
                reason = connection_failure(error, datasource_url(datasource))
                raise SourceError(f"Datasource '{datasource.name}' cannot list its tables: {reason}.") from None

    [rows] = produced(reflect, timeout=datasource.settings.timeout_seconds, patience=0.25)
    return rows


def _inspected(inspector: sa.Inspector, schemas: set[str], names: set[str] | None) -> Iterator[_Row]:
    def stored(name: str) -> str:
        """SQLAlchemy gives Oracle's and Snowflake's names in lower case, and we quote them."""
        return str(inspector.dialect.denormalize_name(name) if inspector.dialect.requires_name_normalize else name)

    default = inspector.default_schema_name or ""
    others = (
        [each for each in inspector.get_schema_names() if each.lower() in schemas - {default.lower()}]
        if schemas
        else []
    )
    for schema in (None, *others):
        views = set(inspector.get_view_names(schema))
        with suppress(NotImplementedError):
            views.update(inspector.get_materialized_view_names(schema))
        for table in sorted({*inspector.get_table_names(schema), *views}):
            for column in inspector.get_columns(table, schema) if names is None or table.lower() in names else ():
                place = stored(schema or default), stored(table), schema is None, table in views, None, None
                name = _type_name(column["type"])
                is_stored = table not in views and not column.get("computed")
                yield _Row(*place, stored(column["name"]), name, column.get("comment"), True, False, is_stored)


def _type_name(kind: Any) -> str:
    if isinstance(kind, sa.DateTime):
        return "timestamptz" if kind.timezone else "timestamp"
    if isinstance(kind, sa.Numeric) and not isinstance(kind, sa.Float) and kind.precision:
        return f"decimal({kind.precision},{kind.scale or 0})"
    return next((name for classes, name in _TYPE_NAMES if isinstance(kind, classes)), "null")
