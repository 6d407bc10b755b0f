"""CSV and TSV, which DuckDB parses strictly.

Its sniffer is left off. On a ragged file it skips rows, or takes each line for one cell, and says nothing.
"""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.combine.sql.failures import FAILURES, is_out_of_memory
from nl2sql_assets.project.file_options import MOST_TITLE_ROWS, FileOptions
from nl2sql_assets.sources.files.grid import Cells, find_header, without_empty_rows
from nl2sql_assets.sources.files.job import Unreadable

_DELIMITERS = "\t;,|"
_MOST_LINE_BYTES = 2_000_000
_MOST_COLUMNS = 16_384
_BATCH_CHARACTERS = 4 << 20
_READ = f"""
    FROM read_csv($path, auto_detect = false, header = false, skip = $skip, delim = $delimiter, quote = '"',
        escape = '"', columns = $columns, strict_mode = true, hive_partitioning = false,
        max_line_size = {_MOST_LINE_BYTES}, buffer_size = {4 * _MOST_LINE_BYTES})
"""


def delimited_cells(connection: duckdb.DuckDBPyConnection, path: Path, options: FileOptions) -> Cells:
    with path.open(encoding="utf-8") as file:
        top = file.read(_MOST_LINE_BYTES)
    if "\0" in top:
        raise Unreadable("it holds NUL bytes. Save it as UTF-8 text, or set the datasource's options.encoding.")
    # Excel's way to name the delimiter. It is no row.
    declared = re.match(r'"?sep=([^"\n])"?[,;\t]*\n', top)
    if declared:
        top, delimiter = top[declared.end() :], declared[1]
    else:
        delimiter = options.delimiter or _delimiter(top)
    rows = _top_rows(top, delimiter)
    header = find_header(rows, options)
    if len(header.names) > _MOST_COLUMNS:
        raise Unreadable(f"it has over {_MOST_COLUMNS} columns. Check its line ends.")
    arguments = {
        "path": str(path),
        "skip": header.index + 1 + bool(declared),
        "delimiter": delimiter,
        "columns": {f"c{place}": "VARCHAR" for place in range(len(header.names))},
    }
    # Those who write `a, b` in the header mean no space in the cells below it.
    is_padded = len(header.names) > 1 and all(name.startswith(" ") for name in rows[header.index][1:])
    batch_rows = min(max(_BATCH_CHARACTERS * (top.count("\n") + 1) // len(top), 1), 65_536)

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            for batch in connection.sql(_READ, params=arguments).to_arrow_reader(batch_rows):
                yield without_empty_rows(_trimmed(batch) if is_padded else batch)
        except FAILURES as error:
            raise Unreadable(_reason(error, delimiter)) from None

    return Cells(header.names, batches, header.doubts, suggests_decimal_comma=delimiter == ";")


def _top_rows(top: str, delimiter: str) -> list[list[str]]:
    # This is the worker's own process, so nobody else feels the setting.
    csv.field_size_limit(_MOST_LINE_BYTES)
    return list(islice(csv.reader(io.StringIO(top), delimiter=delimiter), 2 * MOST_TITLE_ROWS))


def _delimiter(top: str) -> str:
    """The one that gives the most rows one width. If none does for half of them or for three, there is one column."""

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in _top_rows(top, delimiter) if row]
        counts = Counter(width for width in widths if width > 1)
        needed = min(len(widths) / 2, 3)
        return max(((count, width) for width, count in counts.items() if count >= needed), default=(0, 0))

    return max(_DELIMITERS, key=agreement)


def _trimmed(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([pc.utf8_trim_whitespace(column) for column in batch.columns], batch.schema.names)


def _reason(error: Exception, delimiter: str) -> str:
    """DuckDB's own message quotes the line."""
    message = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", message)
    row = f"row {line[1]}" if line else "a row"
    if is_out_of_memory(error):
        return "reading it needs more memory than it may use. Raise limits.memory_mb."
    if counts := re.findall(r"^Expected Number of Columns: (\d+) Found: (\d+)", message, re.MULTILINE):
        expected, found = map(int, counts[-1])
        return (
            f"{row} has {'more' if found > expected else 'fewer'} cells than the header's {expected}, "
            f"with {delimiter!r} between them. Complete or remove the row, quote cells that hold {delimiter!r}, "
            "or set the datasource's options.delimiter or options.header_row."
        )
    if "Maximum line size" in message:
        return f"{row} is longer than {_MOST_LINE_BYTES:,} bytes. Check its quotes, or use Parquet."
    return f'{row} is not valid CSV. Close each quote, and write one that is inside a quoted cell as "".'
