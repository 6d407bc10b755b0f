"""Searching, filtering and sorting a stored file with DuckDB, in bounded memory."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import duckdb
import pyarrow as pa

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.artifacts.conditions import ROW_NUMBER, Conditions, column_sql
from nl2sql_assets.storage.artifacts.parquet import ParquetReader, damaged
from nl2sql_assets.storage.artifacts.row_groups import RowGroupWriter
from nl2sql_assets.storage.artifacts.sizes import bounded

_MEMORY_MB = 400
_MOST_THREADS = 4
_SPILL_GB = 20
_BATCH_ROWS = 2048
_DUCKDB_ROW_NUMBER = "file_row_number"


class Finder:
    """The rows of one file that meet the conditions, in their order."""

    def __init__(self, database: duckdb.DuckDBPyConnection, file: ParquetReader, path: str, wanted: Conditions) -> None:
        self._database, self._file, self._wanted = database, file, wanted
        self._columns = ", ".join(map(column_sql, range(len(file.schema))))
        # Parquet's statistics leave NaN out, so DuckDB must not trust them for floats.
        scan = f"read_parquet('{path}', hive_partitioning = false, can_have_nan = true"
        if _DUCKDB_ROW_NUMBER in map(str.lower, file.schema.names):
            scan += ") WITH ORDINALITY"
            self._first_number = 1
        else:
            scan += f", {_DUCKDB_ROW_NUMBER} = true)"
            self._first_number = 0
        self._matching = f"FROM {scan} AS stored({self._columns}, {ROW_NUMBER}) WHERE {wanted.where}"

    def count(self) -> int:
        [(count,)] = self._query(f"SELECT count(*) {self._matching}").fetchall()
        return int(count)

    def positions(self, offset: int, limit: int) -> list[int]:
        """Where those rows are in the file. Our own reader fetches them, as it checks them and bounds their bytes."""
        sql = f"SELECT {ROW_NUMBER} {self._matching} {self._wanted.order_by} LIMIT {limit:d} OFFSET {offset:d}"
        return [number - self._first_number for (number,) in self._query(sql).fetchall()]

    def write(self, path: Path) -> None:
        """All of the rows, as a new Parquet file with the same columns."""
        with closing(RowGroupWriter(path, self._file.schema)) as writer:
            for batch in self._batches():
                writer.add(batch)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        schema = self._file.schema
        # DuckDB holds thousands of rows at a time, however large they are.
        are_large = self._file.has_large_rows()
        selected = ROW_NUMBER if are_large else self._columns
        rows = self._query(f"SELECT {selected} {self._matching} {self._wanted.order_by}")
        for batch in rows.to_arrow_reader(_BATCH_ROWS):
            if are_large:
                yield from self._file.rows_at([number - self._first_number for number in batch[0].to_pylist()])
            else:
                yield from bounded(batch.rename_columns(schema.names).cast(schema))

    def _query(self, sql: str) -> duckdb.DuckDBPyRelation:
        return self._database.sql(sql, params=self._wanted.parameters)


@contextmanager
def finder(file: ParquetReader, on_disk: BinaryIO, wanted: Conditions, spill_folder: Path) -> Iterator[Finder]:
    # By its descriptor, as DuckDB reads a name as a pattern, and the purge may take the name away.
    path = f"/dev/fd/{on_disk.fileno()}"
    settings: dict[str, Any] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "memory_limit": f"{_MEMORY_MB}MB",
        "threads": min(os.cpu_count() or 1, _MOST_THREADS),
        "temp_directory": str(spill_folder),
        "max_temp_directory_size": f"{_SPILL_GB}GB",
        "enable_external_file_cache": False,
    }
    try:
        with duckdb.connect(config=settings) as database:
            database.execute("SET parquet_metadata_cache = true")
            if file.has_large_rows():
                # Each thread holds a row group several times over.
                database.execute("SET threads = 1")
            yield Finder(database, file, path, wanted)
    except (duckdb.Error, pa.ArrowException, OSError) as error:
        raise _failure(file.key, error) from None


def _failure(key: str, error: Exception) -> StoreError:
    """DuckDB's own words may quote a cell."""
    if any(sign in str(error) for sign in ("Out of Memory", "Could not write", "No space left")):
        return StoreError(
            f"Finding rows in {key} needs more than {_MEMORY_MB} MB of memory, or more scratch space than there is. "
            "Narrow it with a filter, or free some disk space."
        )
    return damaged(key, f"its rows cannot be searched ({type(error).__name__})")
