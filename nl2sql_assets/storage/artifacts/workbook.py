"""Stored rows as an Excel workbook. A column whose values Excel would change is text, and its header says so."""

import re
from collections.abc import Callable, Mapping
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from xlsxwriter import Workbook
from xlsxwriter.format import Format
from xlsxwriter.worksheet import Worksheet

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.spelling import json_strings, json_text, json_values
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.selection import BadSelection

# A sheet has one more, for the header.
MAX_SHEET_ROWS = 1_048_575
_MAX_COLUMNS = 16_384
_MAX_CELL_CHARACTERS = 32_767
_EXCEL_DIGITS = 15
_EXCEL_LARGEST = 9.9e307
# Below this, 15 digits reach well past the second place.
_ALWAYS_FITS = 1e12
_HALF_A_CENT = Decimal("0.005")
# Excel's calendar is wrong before March 1900.
_EXCEL_DAY = r"^((190[1-9]|19[1-9]\d|[2-9]\d{3})-|1900-(0[3-9]|1))"
# What XML cannot hold, and the start of what Excel would read as an escape.
_TO_ESCAPE = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")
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
        reasons = _reasons_for_text(file)
        sheet = _Sheet(workbook, file.schema.names, reasons)
        for batch in file.batches():
            columns = [
                _cells(from_arrow(column), as_text=place in reasons) for place, column in enumerate(batch.columns)
            ]
            for row in zip(*columns, strict=True):
                sheet.add(row)


class _Worksheet(Worksheet):
    @staticmethod
    def _escape_control_characters(data: object) -> str:
        """XlsxWriter's own misses an escape that overlaps another."""
        return _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", str(data))


class _Sheet:
    def __init__(self, workbook: Workbook, names: list[str], reasons: Mapping[int, str]) -> None:
        self._names = names
        self._formats = {kind: workbook.add_format({"num_format": pattern}) for kind, pattern in _PATTERNS.items()}
        # Excel's general format shows a long id as 1.23E+11.
        self._formats[int] = workbook.add_format({"num_format": "0"})
        self._sheet = workbook.add_worksheet(worksheet_class=_Worksheet)
        self._sheet.freeze_panes(1, 0)
        self._sheet.set_column(0, max(len(names) - 1, 0), _COLUMN_WIDTH)
        self._row = 0
        bold = workbook.add_format({"bold": True})
        for column, name in enumerate(names):
            self._write_text(column, name, bold)
        for column, reason in reasons.items():
            self._sheet.write_comment(0, column, f"This column is text, as {reason}.")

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
        self._sheet.write_string(self._row, column, text, style)


def _reasons_for_text(file: ParquetReader) -> dict[int, str]:
    """By place, for the columns of numbers and dates that Excel cannot hold."""
    reasons: dict[int, str] = {}
    for batch in file.batches():
        for place, column in enumerate(batch.columns):
            if place not in reasons and (reason := _reason_for_text(from_arrow(column).drop_null())):
                reasons[place] = reason
    return reasons


def _reason_for_text(values: pa.Array) -> str | None:
    kind = values.type
    has_days = pa.types.is_date(kind) or pa.types.is_timestamp(kind)
    if _is_number(kind):
        large = values.filter(pc.invert(pc.less(pc.abs(values.cast(pa.float64(), safe=False)), _ALWAYS_FITS)))
        if not all(map(_keeps_its_cents, json_values(large))):
            return "Excel would change some of its numbers: it keeps 15 digits, and has no NaN or infinity"
    elif getattr(kind, "tz", None) and len(values):
        return "its times have a time zone, and Excel has none"
    elif has_days and pc.match_substring_regex(json_strings(values), _EXCEL_DAY).false_count:
        return "some of its dates are before March 1900 or after 9999, which Excel cannot hold"
    return None


def _keeps_its_cents(value: str | float) -> bool:
    number = float(value)
    return (
        abs(number) < _EXCEL_LARGEST
        and abs(Decimal(f"{number:.{_EXCEL_DIGITS}g}") - Decimal(str(value))) < _HALF_A_CENT
    )


def _is_number(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def _cells(array: pa.Array, *, as_text: bool) -> list[Cell]:
    kind = array.type
    convert: Callable[[Any], Cell]
    if as_text:
        convert = str
    elif pa.types.is_list(kind):
        convert = json_text
    elif pa.types.is_decimal(kind):
        convert = float
    elif pa.types.is_temporal(kind):
        convert = _moment
    else:
        return json_values(array)
    return [None if value is None else convert(value) for value in json_values(array)]


def _moment(text: str) -> date | time:
    # Excel's clock stops at milliseconds, and would round the last one up to the next day.
    text = re.sub(r"(?<=\.\d{3})\d+", "", text)
    if text[2] == ":":
        return time.fromisoformat(text)
    return datetime.fromisoformat(text) if "T" in text else date.fromisoformat(text)
