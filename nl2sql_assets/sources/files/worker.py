"""In the worker: files become tables, and the SQL runs on those.

The SQL runs as a combine node does, in a database that is given only the tables. What a tenant may not see is not in
them, so there is nothing else to reach.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.duckdb_sql.binding import bind
from nl2sql_assets.combine.duckdb_sql.database import Database, open_ahead
from nl2sql_assets.combine.duckdb_sql.nodes import duckdb_nodes
from nl2sql_assets.combine.duckdb_sql.views import distinct_in_any_case
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.node_files import node_file
from nl2sql_assets.errors import CombineError, ConfigError, LimitExceeded
from nl2sql_assets.sources.files.conversion import jsonl_table, parquet_table, stored, typed_table
from nl2sql_assets.sources.files.delimited import delimited_cells
from nl2sql_assets.sources.files.job import Loading, Table, Unreadable, folded, past_memory_limit, step_of
from nl2sql_assets.sources.files.keys import with_keys_met
from nl2sql_assets.sources.files.workbook import sheet_cells
from nl2sql_assets.sql.duckdb_tree import quoted
from nl2sql_assets.stores.guard import store_error
from nl2sql_assets.streaming.batches import SourceReport, capped


def prepare() -> None:
    """Importing this module is most of it."""
    open_ahead()


def load(loading: Loading, settings: Settings, scratch: Path) -> Table:
    with _new_folder(scratch) as folder:
        table = _whole_table(loading, settings, folder)
    if not loading.rule.restricts:
        return table
    return _visible_part(table, loading, settings, scratch)


def columns(sql: str, schemas: Mapping[str, pa.Schema], settings: Settings) -> pa.Schema | None:
    bound = with_keys_met(sql, schemas, settings)
    return bind(step_of(bound.sql, schemas), schemas, bound.settings)


def query(sql: str, tables: Mapping[str, Table], cap: int | None, settings: Settings, scratch: Path) -> Table:
    """With one row beyond the cap, if there is one, which tells that the result is truncated."""
    sql, settings, key_warnings = with_keys_met(sql, {name: table.schema for name, table in tables.items()}, settings)
    results: list[Table] = []
    warnings: list[ColumnWarning] = []

    def store(batches: Iterable[pa.RecordBatch]) -> None:
        most_rows = None if cap is None else cap + 1
        results.append(stored(capped(batches, most_rows, SourceReport()), folder))

    paths = [table.path for table in tables.values()]
    with _new_folder(scratch) as folder, duckdb_nodes(paths, folder, settings) as engine:
        for name, table in tables.items():
            engine.add_file(name, replace(node_file(name, table.path), schema=table.schema))
        try:
            engine.run(step_of(sql, tables), [], store, warnings)
        except LimitExceeded:
            raise past_memory_limit(settings.memory_limit_mb or 0) from None
    return Table(results[0].path, results[0].schema, [*key_warnings, *warnings, *results[0].warnings])


def _whole_table(loading: Loading, settings: Settings, folder: Path) -> Table:
    if loading.suffix == ".parquet":
        return parquet_table(loading.path, folder)
    if loading.suffix == ".jsonl":
        return jsonl_table(loading.path, loading.options, folder)
    if loading.suffix == ".xlsx":
        return typed_table(sheet_cells(loading.path, loading.sheet, loading.options), loading.options, folder)
    with closing(Database([loading.path], folder, settings)) as database:
        cells = delimited_cells(database.connection, loading.path, loading.options)
        return typed_table(cells, loading.options, folder)


def _visible_part(table: Table, loading: Loading, settings: Settings, scratch: Path) -> Table:
    """No message names what is hidden, or quotes the operator's SQL."""
    hidden = {folded(name) for name in loading.rule.hide}
    names = distinct_in_any_case(table.schema.names)
    if loading.has_own_rule and not hidden <= set(map(folded, names)):
        raise Unreadable("its entry in the datasource's tables hides a column that it does not have. Correct one.")
    shown = [name for name in names if not _is_hidden(name, hidden)]
    if not shown:
        raise Unreadable("its entry in the datasource's tables hides all of its columns. Correct one.")
    # The line break ends a comment in the operator's SQL.
    sql = f"SELECT {', '.join(map(quoted, shown))} FROM {quoted(loading.name)} WHERE ({loading.rule.where or 'true'}\n)"
    own_settings = replace(settings, parameters=loading.fixed_parameters)
    try:
        visible = query(sql, {loading.name: table}, None, own_settings, scratch)
    except (CombineError, ConfigError):
        raise Unreadable(
            "the `where` of its entry in the datasource's tables cannot be applied. The operator must correct it: "
            "it may use the file's columns, :tenant_id and the tenant's fixed parameters."
        ) from None
    warnings = [warning for warning in table.warnings if warning.column in (None, *shown)]
    return Table(visible.path, visible.schema, warnings)


def _is_hidden(name: str, hidden: set[str]) -> bool:
    """A repeated `ssn` has become `ssn_2`, or even `ssn_2_2`, and is hidden with the first."""
    first, _, number = folded(name).rpartition("_")
    return folded(name) in hidden or (number.isdigit() and _is_hidden(first, hidden))


@contextmanager
def _new_folder(scratch: Path) -> Iterator[Path]:
    try:
        yield Path(mkdtemp(dir=scratch))
    except OSError as error:
        raise store_error("use the scratch folder", error) from None
