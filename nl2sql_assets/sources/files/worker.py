"""In the worker: files become tables, and the SQL runs on those.

The SQL runs as a combine node does, in a database that is given only the tables. What a tenant may not see is not in
them, so there is nothing else to reach.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import ColumnWarning, type_name
from nl2sql_assets.columns.zones import has_no_zone
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.node_files import node_file
from nl2sql_assets.combine.sql.binding import bind
from nl2sql_assets.combine.sql.database import Database, open_ahead
from nl2sql_assets.combine.sql.nodes import SqlNodes
from nl2sql_assets.combine.sql.views import distinct_in_any_case
from nl2sql_assets.errors import CombineError, ConfigError, LimitExceeded, Misfit
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.cells import Cells
from nl2sql_assets.sources.files.choice import RowChoice
from nl2sql_assets.sources.files.conversion import stored, typed_table
from nl2sql_assets.sources.files.delimited import delimited_cells
from nl2sql_assets.sources.files.job import Loading, Table, Unreadable, past_memory_limit, step_of
from nl2sql_assets.sources.files.json_lines import jsonl_keys, jsonl_table
from nl2sql_assets.sources.files.keys import with_keys_met
from nl2sql_assets.sources.files.parquet import parquet_table
from nl2sql_assets.sources.files.parts import delimited_parts, parquet_parts
from nl2sql_assets.sources.files.tenant_values import Condition
from nl2sql_assets.sources.files.workbook import sheet_cells
from nl2sql_assets.sources.stored_times import with_instants
from nl2sql_assets.sql.duckdb_tree import quoted
from nl2sql_assets.stores.guard import store_error
from nl2sql_assets.streaming.batches import SourceReport, capped


def prepare() -> None:
    """Importing this module is most of it."""
    open_ahead()


def load(loading: Loading, settings: Settings, scratch: Path) -> Table:
    with _new_folder(scratch) as folder, _contents(loading, settings, folder) as contents:
        if loading.rule.columns or loading.parts:
            contents = contents._replace(table=partial(_with_types, contents.table, loading.types, folder))
        if loading.stored_time_zone:
            contents = contents._replace(
                table=partial(_in_stored_zone, contents.table, loading.stored_time_zone, folder)
            )
        if not loading.rule.restricts:
            return contents.table(RowChoice(), ())
        try:
            return _visible_part(contents, loading, settings, scratch)
        except (CombineError, ConfigError):
            # No message quotes the operator's SQL.
            raise Unreadable(
                "the `where` of its entry in the datasource's tables cannot be applied. The operator must correct it: "
                "it may use the file's columns, :tenant_id and the tenant's fixed parameters."
            ) from None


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
    with _new_folder(scratch) as folder, closing(Database(paths, folder, settings)) as database:
        engine = SqlNodes(database, settings)
        for name, table in tables.items():
            engine.add_file(name, replace(node_file(name, table.path), schema=table.schema))
        try:
            engine.run(step_of(sql, tables), store, warnings)
        except LimitExceeded:
            raise past_memory_limit(settings.memory_limit_mb or 0) from None
    return Table(results[0].path, results[0].schema, [*key_warnings, *warnings, *results[0].warnings])


class _Contents(NamedTuple):
    # Types the chosen rows. The names are columns that it must have, whichever rows those are.
    table: Callable[[RowChoice, Collection[str]], Table]
    # Of a text file or sheet with a rule: the names of all its columns, and of those that no choice of rows takes away.
    names: Sequence[str] = ()
    lasting_names: Sequence[str] = ()


@contextmanager
def _contents(loading: Loading, settings: Settings, folder: Path) -> Iterator[_Contents]:
    path, options = loading.path, loading.options

    def of_cells(cells: Cells) -> _Contents:
        return _Contents(lambda choice, _: typed_table(cells, loading, folder, choice), cells.header.names)

    if loading.parts and loading.suffix == ".parquet":
        yield _Contents(lambda choice, _: parquet_parts(loading, folder, choice))
    elif loading.suffix == ".parquet":
        yield _Contents(lambda choice, _: parquet_table(path, folder, choice))
    elif loading.suffix == ".jsonl":
        keys = jsonl_keys(path) if loading.rule.restricts else ([], [])
        yield _Contents(partial(jsonl_table, loading, folder), *keys)
    elif loading.suffix == ".xlsx":
        yield of_cells(sheet_cells(path, str(loading.sheet), options, folder))
    else:
        with closing(Database([path, *(part.path for part in loading.parts)], folder, settings)) as database:
            contents = of_cells(
                delimited_parts(database.connection, loading)
                if loading.parts
                else delimited_cells(database.connection, path, options)
            )
            # Long lines need more memory than the reader starts with.
            yield contents._replace(
                table=lambda choice, names: database.retried(partial(contents.table, choice, names))
            )


def _with_types(
    typed: Callable[[RowChoice, Collection[str]], Table],
    types: Mapping[str, str],
    folder: Path,
    choice: RowChoice,
    names: Collection[str],
) -> Table:
    """Those that the table's entry gives in `columns`."""
    table = typed(choice, names)
    wanted = {
        field.name: kind
        for field in table.schema
        if (kind := types.get(folded(field.name))) and kind != type_name(field.type)
    }
    if not wanted:
        return table
    with pq.ParquetFile(table.path) as file:
        try:
            converted = stored(chain([empty_batch(file.schema_arrow)], file.iter_batches()), folder, wanted)
        except Misfit as misfit:
            raise Unreadable(misfit.in_a_table(misfit.column)) from None
    return replace(converted, warnings=table.warnings, left_out=table.left_out)


def _in_stored_zone(
    typed: Callable[[RowChoice, Collection[str]], Table],
    zone: str,
    folder: Path,
    choice: RowChoice,
    names: Collection[str],
) -> Table:
    """Before any SQL sees the table, so that it compares the instants."""
    table = typed(choice, names)
    if not any(map(has_no_zone, table.schema.types)):
        return table
    warnings = list(table.warnings)
    with pq.ParquetFile(table.path) as file:
        batches = chain([empty_batch(file.schema_arrow)], file.iter_batches())
        converted = stored(
            (with_instants(each, zone, lambda field: has_no_zone(field.type), warnings) for each in batches), folder
        )
    return replace(converted, warnings=warnings, left_out=table.left_out)


def _visible_part(contents: _Contents, loading: Loading, settings: Settings, scratch: Path) -> Table:
    """Types and warnings come from the visible rows alone.

    The `where` needs types itself. It gets those of the rows whose text shows them to be the tenant's, and those are
    typed again if it then leaves any out.
    """
    condition = Condition(loading.rule.where or "true", loading.fixed_parameters)
    spellings = Counter(map(folded, contents.names))
    by_folded = {folded(name): name for name in contents.names if spellings[folded(name)] == 1}
    patterns = {by_folded[folded(name)]: each for name, each in condition.owner_patterns() if folded(name) in by_folded}
    needed = [*contents.lasting_names, *filter(None, map(by_folded.get, map(folded, sorted(condition.column_names()))))]
    table = contents.table(RowChoice(patterns), dict.fromkeys(needed))
    values = condition.values_for(loading.name, table.schema, settings)

    def selected(sql: str) -> Table:
        return query(sql, {loading.name: table}, None, replace(settings, parameters=values), scratch)

    name, shown = quoted(loading.name), _shown(table, contents, loading)
    visible = selected(f"SELECT {', '.join(map(quoted, shown))} FROM {name} WHERE {condition.sql}")
    is_typed_by_values = table.path != loading.path
    if is_typed_by_values and _row_count(visible) < _row_count(table):
        numbered = f"(SELECT *, row_number() OVER () AS nl2sql_row FROM {name}) AS {name}"
        tested = selected(f"SELECT {condition.sql} IS TRUE FROM {numbered} ORDER BY nl2sql_row")
        mask = pq.read_table(tested.path)[0].combine_chunks()
        # The rows that were left out have no answer, and stay out.
        numbers = pa.arange(0, len(mask) + len(table.left_out))
        was_kept = pc.invert(pc.is_in(numbers, pa.array(table.left_out, pa.int64())))
        mask = pc.replace_with_mask(was_kept, was_kept, mask)
        table = contents.table(RowChoice(patterns, mask), dict.fromkeys(needed))
        shown = _shown(table, contents, loading)
        visible = selected(f"SELECT {', '.join(map(quoted, shown))} FROM {name}")
    return Table(visible.path, visible.schema, [each for each in table.warnings if each.column in (None, *shown)])


def _shown(table: Table, contents: _Contents, loading: Loading) -> list[str]:
    """No message names what is hidden."""
    hidden = {folded(name) for name in loading.rule.hide}
    names = distinct_in_any_case(table.schema.names)
    if loading.has_own_rule and not hidden <= set(map(folded, [*names, *contents.names])):
        raise Unreadable("its entry in the datasource's tables hides a column that it does not have. Correct one.")
    if shown := [name for name in names if not _is_hidden(name, hidden)]:
        return shown
    raise Unreadable("its entry in the datasource's tables hides all of its columns. Correct one.")


def _row_count(table: Table) -> int:
    return int(pq.read_metadata(table.path).num_rows)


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
