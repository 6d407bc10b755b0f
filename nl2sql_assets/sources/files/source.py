"""A sub-query's rows from a folder of files."""

import hashlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager

import pyarrow as pa
from sqlglot import exp

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.errors import CombineError, QueryError
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.folder import access_errors, folder_of
from nl2sql_assets.sources.files.job import Table
from nl2sql_assets.sources.files.session import Session, session_for
from nl2sql_assets.sources.files.tables import Described, Place, Tables
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import walk
from nl2sql_assets.sql.passed_through import is_tables_own
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.streaming.batches import Batches, capped
from nl2sql_assets.streaming.processes import WorkerFailed

# Only its values can type a text file or a sheet. A check does not wait for that in a larger one.
_MOST_CHECKED_BYTES = 16 << 20
_MOST_HINTS = 3


class FileSource:
    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._sql = reading.query.sql or ""

    def columns(self) -> pa.Schema | None:
        with self._session() as session:
            tables = Tables(session, self._text_columns())
            places = self._places(tables)
            if not all(_is_quickly_typed(place) for place in places.values()):
                return None
            described = {name: tables.describe(place) for name, place in places.items()}
            with _query_errors(_warnings_of(described)):
                schema = session.columns(self._sql, {name: each.schema for name, each in described.items()})
        if schema is None:
            return None
        return self._reading.with_types(schema)

    def read(self, outlets: Outlets) -> Batches:
        cap = self._reading.cap
        with self._session() as session:
            tables = Tables(session, self._text_columns())
            places = self._places(tables)
            outlets.report.tables = [place.id for place in places.values()]
            loaded = {name: tables.load(place, self._named_columns()) for name, place in places.items()}
            warnings = _warnings_of(loaded)
            with _query_errors(warnings):
                result = session.query(self._sql, loaded, cap)
            outlets.report.warnings += [*warnings, *result.warnings]
            with result.path.open("rb") as file:
                yield empty_batch(result.schema)
                yield from capped(ParquetReader(file, "of the query").batches(), cap, outlets.report)

    def version(self) -> str:
        names = [folded(name) for name in duckdb_statement(self._sql).table_names()]
        with access_errors(self._reading.datasource):
            folder = folder_of(self._reading.datasource)
            files = [file for file in folder.files() if any(name.startswith(folded(file.stem)) for name in names)]
            read = [
                each.identity for file in files for each in (folder.files_below(file) if file.is_folder else [file])
            ]
        return hashlib.sha256(repr(read).encode()).hexdigest()[:32]

    def _session(self) -> AbstractContextManager[Session]:
        reading = self._reading
        settings = Settings(
            parameters={**reading.parameters, **reading.inputs},
            time_zone=reading.datasource.time_zone or "UTC",
            memory_budget_mb=reading.memory_budget_mb,
            memory_limit_mb=reading.memory_limit_mb,
        )
        return session_for(reading.datasource, settings, reading.scratch, reading.request_id)

    def _named_columns(self) -> set[str] | None:
        """None unless it is a statement's, which names each column that it uses."""
        if not isinstance(self._reading.query, TableQuery):
            return None
        nodes = walk(duckdb_statement(self._sql).parsed.tree)
        return {folded(name) for node in nodes for name in node.get("column_names", ())}

    def _text_columns(self) -> set[str]:
        """Those that `types` wants as text. Read as numbers first, 1.4 would come back as 1.40."""
        statement = duckdb_statement(self._sql)
        wanted = {name.lower() for name, kind in self._reading.query.types.items() if kind == "text"}
        wanted = {name for name in wanted if is_tables_own(statement, name)}
        aliases = statement.tree.find_all(exp.Alias) if statement.tree and wanted else ()
        renamed = {alias.alias.lower(): alias.this for alias in aliases}
        return {
            column.name
            for name in wanted
            if (column := renamed.get(name, exp.column(name)))
            if isinstance(column, exp.Column)
        }

    def _places(self, tables: Tables) -> dict[str, Place]:
        """By the name that the SQL uses."""
        return {name: tables.find(name, self._sql) for name in duckdb_statement(self._sql).table_names()}


def _is_quickly_typed(place: Place) -> bool:
    is_at_hand = all(file.suffix == ".parquet" and file.path is not None for file in place.files)
    return is_at_hand or sum(file.size for file in place.files) <= _MOST_CHECKED_BYTES


def _warnings_of(tables: Mapping[str, Table | Described]) -> list[ColumnWarning]:
    warnings = []
    for name, table in tables.items():
        for code, column, message in table.warnings:
            subject = f"Table '{name}'" if column is None else f"Column '{column}' of '{name}'"
            warnings.append(ColumnWarning(code, column, f"{subject}: {message}"))
    return warnings


@contextmanager
def _query_errors(warnings: list[ColumnWarning]) -> Iterator[None]:
    """A refused query often goes back to how a file was read, so its error carries those warnings."""
    try:
        yield
    except CombineError as error:
        hints = [warning.message for warning in warnings[:_MOST_HINTS]]
        hints = [hint for hint in hints if hint.rpartition(", as ")[2] not in str(error)]
        raise QueryError(" ".join([f"The query failed: {str(error).rstrip('.')}.", *hints])) from None
    except WorkerFailed as failure:
        raise QueryError(
            f"The query failed: {failure}. If the machine ran out of memory, set limits.memory_mb."
        ) from None
