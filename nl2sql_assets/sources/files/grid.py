"""Rows and columns of text, as a CSV file and a sheet both have them, and which row is the header."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from statistics import median_high

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.sources.files.job import Unreadable

_VALUE = re.compile(r"-?\d[\d.,:/ -]*")
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
_SET_THE_ROW = "set the datasource's options.header_row"


@dataclass
class Cells:
    # Empty for a column that the header does not name.
    names: list[str]
    # Each call goes through the rows below the header once more.
    batches: Callable[[], Iterator[pa.RecordBatch]]
    doubts: list[str]
    # Each is a column's place and a warning. Batches have a further column for each, filled in the rows that raise it.
    cell_doubts: list[tuple[int, str]] = field(default_factory=list)
    # Excel puts semicolons between the cells where the comma is the decimal mark.
    suggests_decimal_comma: bool = False


@dataclass(frozen=True)
class Header:
    index: int
    names: list[str]
    doubts: list[str]


def find_header(top_rows: Sequence[Sequence[str | None]], options: FileOptions) -> Header:
    """The first row that is more than half as full as a usual one. A title or a note above it is not."""
    rows = [[" ".join((cell or "").split()) for cell in row] for row in top_rows]
    if not any(map(any, rows)):
        raise Unreadable("it is empty, so its columns are not known. Give it a header, or remove it.")
    if options.header_row is not None:
        index = options.header_row - 1
        if index >= len(rows) or not any(rows[index]):
            raise Unreadable(f"row {index + 1} is empty. Correct the datasource's options.header_row.")
        return Header(index, rows[index], [])
    usual = median_high(_fullness(row) for row in rows if any(row))
    index = next(index for index, row in enumerate(rows) if 2 * _fullness(row) > usual)
    has_title = any(map(any, rows[:index]))
    are_values = [bool(_VALUE.fullmatch(name)) for name in rows[index] if name]
    if has_title and all(are_values):
        raise Unreadable(f"no row is clearly its header. Remove what stands above it, or {_SET_THE_ROW}.")
    doubts = []
    if has_title:
        doubts.append(f"Row {index + 1} is taken as the header, and the text above it as a title. Else {_SET_THE_ROW}.")
    if any(are_values):
        doubts.append(
            f"Row {index + 1} is taken as the header, though it has numbers or dates. If it is data, add one."
        )
    return Header(index, rows[index], doubts)


def without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False) for column in batch.columns)
    first = next(is_filled)
    if not first.false_count:
        return batch
    return batch.filter(reduce(pc.or_, is_filled, first))


def doubts_about_last_row(row: Sequence[str | None]) -> list[str]:
    label = next((cell.strip() for cell in row if cell), "")
    if _TOTAL.fullmatch(label):
        return ["Its last row looks like a total, and is read as a row like the others. Filter it out, or remove it."]
    return []


def _fullness(row: list[str]) -> int:
    filled = sum(map(bool, row))
    # A header may leave its first cell empty, above the rows' labels.
    has_open_corner = len(row) > 1 and not row[0] and all(row[1:])
    return filled + has_open_corner
