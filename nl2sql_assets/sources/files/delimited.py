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
from nl2sql_assets.sources.files.cells import Cells, without_empty_rows
from nl2sql_assets.sources.files.copies import END_OF_ROWS
from nl2sql_assets.sources.files.header import find_header
from nl2sql_assets.sources.files.job import Unreadable

_DELIMITERS = "\t;,|"
_MOST_LINE_BYTES = 2_000_000
_MOST_COLUMNS = 16_384
_BATCH_CHARACTERS = 4 << 20
_BUFFERS_MB = 20
_CLOSE_QUOTES = 'Close each quote, and write one that is inside a quoted cell as "".'
_READ = f"""
    FROM read_csv($path, auto_detect = false, header = false, skip = $skip, delim = $delimiter, quote = $quote,
        escape = $quote, columns = $columns, strict_mode = true, hive_partitioning = false,
        null_padding = true, parallel = false,
        max_line_size = {_MOST_LINE_BYTES}, buffer_size = {2 * _MOST_LINE_BYTES})
"""


def delimited_cells(connection: duckdb.DuckDBPyConnection, path: Path, options: FileOptions) -> Cells:
    with path.open(encoding="utf-8") as file:
        top = file.read(_MOST_LINE_BYTES).removesuffix(f"{END_OF_ROWS}\n")
    if "\0" in top:
        raise Unreadable("it holds NUL bytes. Save it as UTF-8 text, or set options.encoding.")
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
    # DuckDB would keep all that it has read for as long as it has room.
    connection.execute(f"SET memory_limit = '{_BUFFERS_MB + len(header.names) // 4}MB'").fetchall()
    skipped = header.height + bool(declared)
    is_as_typed = _has_quotes_as_typed(path, delimiter, skipped)
    arguments = {
        "path": str(path),
        "skip": skipped,
        "quote": "" if is_as_typed else '"',
        "delimiter": delimiter,
        "columns": {f"c{place}": "VARCHAR" for place in range(len(header.names))},
    }
    # Those who write `a, b` in the header mean no space in the cells below it.
    is_padded = header.height > 0 and f"{delimiter} " in top and _is_padded(top, delimiter, header.height)
    batch_rows = min(max(_BATCH_CHARACTERS * (top.count("\n") + 1) // len(top), 1), 65_536)

    def batches() -> Iterator[pa.RecordBatch]:
        has_ended = False
        try:
            for batch in connection.sql(_READ, params=arguments).to_arrow_reader(batch_rows):
                has_ended = batch[0][-1].as_py() == END_OF_ROWS
                columns = batch[: len(batch) - has_ended].columns
                columns = list(map(pc.utf8_trim_whitespace, columns)) if is_padded else columns
                columns = list(map(_unquoted, columns)) if is_as_typed else columns
                yield without_empty_rows(pa.record_batch(columns, batch.schema.names))
        except FAILURES as error:
            if is_out_of_memory(error):
                raise
            raise Unreadable(_reason(error, delimiter)) from None
        if not has_ended:
            raise Unreadable(f"it is not valid CSV, as a quote is never closed. {_CLOSE_QUOTES}")

    return Cells(header, batches, suggests_decimal_comma=delimiter == ";")


def _top_rows(top: str, delimiter: str, *, unpadded: bool = True) -> list[list[str]]:
    # This is the worker's own process, so nobody else feels the setting.
    csv.field_size_limit(_MOST_LINE_BYTES)
    return list(
        islice(csv.reader(io.StringIO(top), delimiter=delimiter, skipinitialspace=unpadded), 2 * MOST_TITLE_ROWS)
    )


def _delimiter(top: str) -> str:
    """The one that gives the most rows one width. If none does for half of them or for three, there is one column."""

    def agreement(delimiter: str) -> tuple[int, int]:
        widths = [len(row) for row in _top_rows(top, delimiter) if row]
        counts = Counter(width for width in widths if width > 1)
        needed = min(len(widths) / 2, 3)
        # Rows may leave out their last cells, but then none is wider than the header.
        is_ragged = widths[:1] == [max(widths, default=0)] != [1] and f"{delimiter} " not in top.partition("\n")[0]
        return max(((count, width) for width, count in counts.items() if count >= needed), default=(0, is_ragged))

    return max(_DELIMITERS, key=agreement)


def _is_padded(top: str, delimiter: str, height: int) -> bool:
    names = _top_rows(top, delimiter, unpadded=False)[height - 1]
    return len(names) > 1 and all(name.startswith(" ") for name in names[1:])


def _has_quotes_as_typed(path: Path, delimiter: str, skipped: int) -> bool:
    """Whether quotes are signs like any other, as in `"Blue" mug`, and hold no delimiter or line break.

    Then each line with a quote has as many cells as the header without them. Between tabs that is proof enough. Else
    some cell must also go on after its closing quote.
    """
    mark = f"\\x{{{ord(delimiter):x}}}"
    has_stray = delimiter == "\t"
    with path.open(encoding="utf-8") as file:
        lines = list(islice(file, max(skipped, 1)))
        wanted, has_quotes = lines[-1].count(delimiter), False
        file.seek(0)
        while chunk := file.read(_BATCH_CHARACTERS) + file.readline(_MOST_LINE_BYTES):
            texts = chunk.split("\n")[skipped:] if '"' in chunk else []
            skipped = 0
            quoting = pa.array([text for text in texts if '"' in text], pa.string())
            if pc.not_equal(pc.count_substring(quoting, delimiter), wanted).true_count:
                return False
            has_quotes |= len(quoting) > 0
            stray = rf'(^|{mark})"([^"{mark}]|"")*" *[^" {mark}]'
            has_stray = has_stray or bool(pc.match_substring_regex(quoting, stray).true_count)
    return has_quotes and has_stray and wanted > 0


def _unquoted(cells: pa.Array) -> pa.Array:
    is_quoted = pc.match_substring_regex(cells, r'^"([^"]|"")*"$')
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    return pc.if_else(is_quoted, pc.if_else(pc.equal(inner, ""), None, inner), cells)


def _reason(error: Exception, delimiter: str) -> str:
    """DuckDB's own message quotes the line."""
    message = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", message)
    row = f"row {line[1]}" if line else "a row"
    if counts := re.findall(r"^Expected Number of Columns: (\d+) Found: (\d+)", message, re.MULTILINE):
        return (
            f"{row} has more cells than the header's {counts[-1][0]}, with {delimiter!r} between them. "
            f"Correct the row, quote cells that hold {delimiter!r}, or set options.delimiter or options.header_row."
        )
    if "Maximum line size" in message:
        return f"{row} is longer than {_MOST_LINE_BYTES:,} bytes. Check its quotes, or use Parquet."
    return f"{row} is not valid CSV. {_CLOSE_QUOTES}"
