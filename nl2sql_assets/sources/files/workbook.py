"""The sheets of an .xlsx file, with each cell as text that spells its value exactly."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.project.file_options import MOST_TITLE_ROWS, FileOptions
from nl2sql_assets.sources.files.grid import Cells, find_header, without_empty_rows
from nl2sql_assets.sources.files.job import Unreadable

MOST_UNPACKED_MB = 200
# Excel holds a time of day as a moment on this day, and a duration as one on a day after it.
_DAY_ZERO = "1899-12-31 "
_DURATION = r"^1900-\d\d-\d\d"
_ERRORS = "Cells with an error, such as #N/A, are read as NULL. Correct their formulas."
_DURATIONS = "Durations of a day or more are read as moments in 1900. Format them as numbers."


def sheet_names(path: Path) -> list[str]:
    with _opened(path) as book:
        return book.sheet_names


def sheet_cells(path: Path, number: int, options: FileOptions) -> Cells:
    # Left to choose the types, fastexcel would drop the cells that do not fit its choice, and text such as NA.
    with _opened(path) as book:
        text, errors = book.load_sheet(number, header_row=None, skip_rows=0, dtypes="string").to_arrow_with_errors()
        numbers = book.load_sheet(number, header_row=None, skip_rows=0, dtypes="float").to_arrow()
    top = [_dates_as_shown(column[: 2 * MOST_TITLE_ROWS]).to_pylist() for column in text.columns]
    header = find_header(list(zip(*top, strict=True)), options)
    first_row = header.index + 1
    columns = [
        _dates_as_shown(_with_exact_fractions(cells[first_row:], values[first_row:], options.decimal or "."))
        for cells, values in zip(text.columns, numbers.columns, strict=True)
    ]
    faulty: dict[int, list[int]] = {}
    for row, place in (error.offset_position for error in errors.errors) if errors else ():
        faulty.setdefault(place, []).append(row)
    rows = pa.arange(first_row, text.num_rows)
    doubts = {(place, _ERRORS): pc.is_in(rows, pa.array(faulty[place])) for place in sorted(faulty)}
    doubts |= {(place, _DURATIONS): pc.match_substring_regex(cells, _DURATION) for place, cells in enumerate(columns)}
    marks = {doubt: pc.if_else(mask, "x", None) for doubt, mask in doubts.items() if mask.true_count}
    arrays = [*columns, *marks.values()]
    batch = without_empty_rows(pa.record_batch(arrays, [str(place) for place in range(len(arrays))]))
    return Cells(header.names, lambda: iter([batch]), header.doubts, list(marks))


@contextmanager
def _opened(path: Path) -> Iterator[fastexcel.ExcelReader]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_MB * 10**6:
                raise Unreadable(f"it unpacks to over {MOST_UNPACKED_MB} MB. Save it as CSV or Parquet.")
            # This reads each member only up to the size that it claims, so one that is larger fails its checksum.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        yield fastexcel.read_excel(path)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, fastexcel.FastExcelError):
        raise Unreadable("it is no workbook, is damaged or has a password. Save it again as .xlsx.") from None


def _with_exact_fractions(cells: pa.Array, values: pa.Array, decimal_mark: str) -> pa.Array:
    """fastexcel spells a number with nine places. Text that only looks like a number, such as 1.10, stays as it is."""
    has_fraction = pc.not_equal(values, pc.trunc(values)).fill_null(False)
    pairs = zip(cells.filter(has_fraction).to_pylist(), values.filter(has_fraction).to_pylist(), strict=True)
    spelled = []
    for cell, value in pairs:
        is_number = cell == f"{value:.9f}".rstrip("0").rstrip(".")
        spelled.append(repr(value).replace(".", decimal_mark) if is_number else cell)
    return pc.replace_with_mask(cells, has_fraction, pa.array(spelled, pa.string()))


def _dates_as_shown(cells: pa.Array) -> pa.Array:
    """Excel has only moments. Those at midnight are dates, and those on its day zero are times."""
    cells = pc.replace_substring_regex(cells, rf"^{_DAY_ZERO}(\d\d:)", r"\1")
    return pc.replace_substring_regex(cells, r"^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1")
