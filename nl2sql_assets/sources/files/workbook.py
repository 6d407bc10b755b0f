"""The sheets of an .xlsx file, with each cell as text that spells its value."""

import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from nl2sql_assets.columns.spelling import iso_interval
from nl2sql_assets.project.file_options import MOST_TITLE_ROWS, FileOptions
from nl2sql_assets.sources.files.cells import Cells, without_empty_rows
from nl2sql_assets.sources.files.header import find_header
from nl2sql_assets.sources.files.job import Unreadable
from nl2sql_assets.sources.files.sheet_xml import readable_copy

MOST_UNPACKED_MB = 200
_YEARS = range(1900, 2101)


def sheet_names(path: Path) -> list[str]:
    """The first visible one comes first."""
    with _refusing_damage(path):
        sheets = [
            each for each in CalamineWorkbook.from_path(path).sheets_metadata if each.typ == SheetTypeEnum.WorkSheet
        ]
    visible = [each for each in sheets if each.visible == SheetVisibleEnum.Visible]
    return list(dict.fromkeys(each.name for each in (*visible[:1], *sheets)))


def sheet_cells(path: Path, name: str, options: FileOptions, folder: Path) -> Cells:
    with _refusing_damage(path):
        sheet = CalamineWorkbook.from_path(readable_copy(path, name, folder)).get_sheet_by_name(name)
        rows: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        for (top, place), (bottom, _) in sheet.merged_cell_ranges or ():
            _fill_down(rows[top : bottom + 1], place)
    mark = options.decimal or "."
    header = find_header([[_spelled(cell, mark) for cell in row] for row in rows[: 2 * MOST_TITLE_ROWS]], options)
    del rows[: header.height]
    header.names.extend([""] * (max(map(len, rows), default=0) - len(header.names)))

    arrays, number_columns, text_columns = [], set(), set()
    for place in range(len(header.names)):
        cells = [row[place] for row in rows]
        arrays.append(pa.array([_spelled(cell, mark) for cell in cells], pa.string()))
        if {float, int}.isdisjoint(map(type, cells)):
            text_columns.add(place)
        elif not any(type(cell) is str and re.search(r"\d[.,]\d", cell) for cell in cells):
            number_columns.add(place)
    batch = without_empty_rows(pa.record_batch(arrays, list(map(str, range(len(arrays))))))
    return Cells(header, lambda: iter([batch]), False, True, number_columns, text_columns)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MOST_UNPACKED_MB * 10**6:
                raise Unreadable(f"it unpacks to over {MOST_UNPACKED_MB} MB. Save it as CSV or Parquet.")
            # This reads each member only up to the size that it claims, so one that is larger fails its checksum.
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, KeyError, ParseError, CalamineError) as error:
        if str(error).startswith("Cell limit"):
            raise Unreadable("its cells lie too far apart. Delete the far-off ones, or save it as CSV.") from None
        raise Unreadable("it is no workbook, is damaged or has a password. Save it again as .xlsx.") from None


def _fill_down(rows: list[list[Any]], place: int) -> None:
    """A merged label holds for each of its rows. A merged amount is there once, or a sum would count it again."""
    if not rows or place >= len(rows[0]):
        return
    value = rows[0][place]
    if (
        type(value) in (str, date, datetime, bool)
        or value in _YEARS
        or (place == 0 and type(value) is float and value.is_integer())
    ):
        for row in rows:
            row[place] = value


def _spelled(cell: object, decimal_mark: str) -> str | None:
    if type(cell) is str:
        return cell or None
    if type(cell) is float:
        # Excel shows and compares 15 digits. A longer whole number can only be another program's id.
        is_whole = cell.is_integer() and abs(cell) <= 2**53
        return str(int(cell)) if is_whole else f"{cell:.15g}".replace(".", decimal_mark)
    if isinstance(cell, timedelta):
        return iso_interval(0, 0, cell // timedelta(microseconds=1) * 1000)
    if isinstance(cell, date | time):
        return str(cell)
    return str(cell).lower()
