"""Stored rows as an Excel workbook. What Excel would change on its way in is written as text."""

import math
import re
import sys
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
from xlsxwriter import Workbook
from xlsxwriter.format import Format

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.spelling import json_text, json_values
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.selection import BadSelection

# A sheet has one more, for the header.
MAX_SHEET_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_EXCEL_DIGITS = 15
# Excel's calendar is wrong before March 1900, and its clock stops at milliseconds.
_EXCEL_MOMENT = re.compile(r"(?!1900-0[12])(19|[2-9]\d)\d\d-\d\d-\d\d(T\d\d:\d\d:\d\d(\.\d{3}000)?)?")
_EXCEL_TIME = re.compile(r"\d\d:\d\d:\d\d(\.\d{3}000)?")
_PATTERNS = {date: "yyyy-mm-dd", datetime: "yyyy-mm-dd hh:mm:ss", time: "hh:mm:ss"}
_COLUMN_WIDTH = 20

Cell = str | bool | float | date | time | None


def check_fits_a_sheet(rows: int, columns: int) -> None:
    if rows > MAX_SHEET_ROWS:
        raise BadSelection(
            f"These are {rows:,} rows, and an Excel sheet holds {MAX_SHEET_ROWS:,}. Filter them, or take CSV."
        )
    if columns > _MAX_COLUMNS:
        raise BadSelection(f"An Excel sheet holds {_MAX_COLUMNS:,} columns, and there are more. Take CSV or Parquet.")


def write_workbook(file: ParquetReader, path: Path) -> None:
    check_fits_a_sheet(file.row_count, len(file.schema))
    with Workbook(path, {"constant_memory": True, "tmpdir": path.parent, "use_zip64": True}) as workbook:
        sheet = _Sheet(workbook, file.schema.names)
        for batch in file.batches():
            for row in zip(*(_cells(from_arrow(column)) for column in batch.columns), strict=True):
                sheet.add(row)


class _Sheet:
    def __init__(self, workbook: Workbook, names: list[str]) -> None:
        self._names = names
        self._formats = {kind: workbook.add_format({"num_format": pattern}) for kind, pattern in _PATTERNS.items()}
        # Excel's general format shows a long id as 1.23E+11.
        self._formats[int] = workbook.add_format({"num_format": "0"})
        self._sheet = workbook.add_worksheet()
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, max(len(names) - 1, 0), _COLUMN_WIDTH)
        self._row = 0
        bold = workbook.add_format({"bold": True})
        for column, name in enumerate(names):
            self._write_text(column, name, bold)

    def add(self, cells: tuple[Cell, ...]) -> None:
        self._row += 1
        for column, cell in enumerate(cells):
            if isinstance(cell, str):
                self._write_text(column, cell)
            elif cell is not None:
                self._sheet.write(self._row, column, cell, self._formats.get(type(cell)))

    def _write_text(self, column: int, text: str, style: Format | None = None) -> None:
        # Excel counts in UTF-16.
        if len(text.encode("utf-16-le")) > 2 * _MAX_CELL_CHARACTERS:
            raise BadSelection(
                f"Column '{self._names[column][:200]}', row {self._row:,}: the text is longer than the "
                f"{_MAX_CELL_CHARACTERS:,} characters that an Excel cell holds. Take CSV or Parquet."
            )
        if text.startswith("<r>") and text.endswith("</r>"):
            # XlsxWriter would take this for its own markup and copy it into the sheet's XML. In pieces, it is escaped.
            self._sheet.write_rich_string(self._row, column, text[0], text[1], text[2:])
        else:
            self._sheet.write_string(self._row, column, text, style)


def _cells(array: pa.Array) -> list[Cell]:
    kind, values = array.type, json_values(array)
    if pa.types.is_list(kind):
        return [None if value is None else json_text(value) for value in values]
    if pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        return [None if value is None else _number(value) for value in values]
    if pa.types.is_temporal(kind):
        return [None if value is None else _moment(value) for value in values]
    return values


def _number(value: str | float) -> Cell:
    if isinstance(value, int):
        return value if abs(value) < 10**_EXCEL_DIGITS else str(value)
    text, number = str(value), float(value)
    if not math.isfinite(number) or 0 < abs(number) < sys.float_info.min:
        return text
    return number if Decimal(f"{number:.{_EXCEL_DIGITS}g}") == Decimal(text) else text


def _moment(text: str) -> Cell:
    """Excel has no time zones, so an instant stays text."""
    if _EXCEL_TIME.fullmatch(text):
        return time.fromisoformat(text)
    if not _EXCEL_MOMENT.fullmatch(text):
        return text
    return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)
