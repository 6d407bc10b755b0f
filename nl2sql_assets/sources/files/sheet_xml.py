"""What calamine hides or trips over in a sheet's XML: formulas that were never worked out, errors, and blank cells."""

import re
import zipfile
from pathlib import Path
from posixpath import join, normpath
from xml.etree import ElementTree

from nl2sql_assets.sources.files.job import Unreadable

_WORKBOOK = "xl/workbook.xml"
_STRINGS = "xl/sharedStrings.xml"
_CELL = rb"<(?:\w+:)?c\b"
_FORMULA = re.compile(
    _CELL
    + rb"(?P<attributes>[^<>]*)>\s*<(?:\w+:)?f\b[^<>]*(?:/>|>[^<]*</(?:\w+:)?f>)\s*(?:<(?:\w+:)?v>(?P<value>[^<]*))?"
)
_ERROR = re.compile(rb"(" + _CELL + rb'[^<>]*\bt=)"e"')
_BLANK_TEXT = rb"<(?:\w+:)?t\b[^<>]*(?:/>|>\s*</(?:\w+:)?t>)"
_BLANK_STRING = re.compile(rb"<(?:\w+:)?si\b[^<>]*>(\s*" + _BLANK_TEXT + rb")?")
_TEXT_CELL = re.compile(
    _CELL
    + rb'[^<>]*\bt="(?:s"[^<>]*><(?:\w+:)?v>(\d+)</(?:\w+:)?v>|inlineStr"[^<>]*><(?:\w+:)?is>'
    + _BLANK_TEXT
    + rb"</(?:\w+:)?is>)</(?:\w+:)?c>"
)


def readable_copy(path: Path, sheet_name: str, folder: Path) -> Path:
    """The workbook itself, unless the sheet needs mending.

    calamine reads the errors that it knows as empty cells, and refuses the others, so they become text. It holds every
    cell up to the furthest, so blank ones go.
    """
    with zipfile.ZipFile(path) as archive:
        book = ElementTree.fromstring(archive.read(_WORKBOOK))
        member = _member_of(archive, book, sheet_name)
        sheet = archive.read(member)
        _refuse_missing_values(sheet, book)
        mended = _ERROR.sub(rb'\1"str"', sheet) if b'"e"' in sheet else sheet
        strings = archive.read(_STRINGS) if _STRINGS in archive.namelist() else b""
        blanks = {b"%d" % number for number, blank in enumerate(_BLANK_STRING.findall(strings)) if blank}
        if blanks or b'"inlineStr"' in sheet:
            mended = _TEXT_CELL.sub(lambda cell: b"" if cell[1] is None or cell[1] in blanks else cell[0], mended)
        if mended == sheet:
            return path
        with zipfile.ZipFile(folder / "mended.xlsx", "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, mended if name == member else archive.read(name))
    return folder / "mended.xlsx"


def _member_of(archive: zipfile.ZipFile, book: ElementTree.Element, sheet_name: str) -> str:
    links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    targets = {link.get("Id"): link.get("Target", "") for link in links}
    sheets = {sheet.get("name"): sheet for sheet in book.iterfind("{*}sheets/{*}sheet")}
    link_id = next((value for key, value in sheets[sheet_name].items() if key.endswith("}id")), None)
    return normpath(join("/xl", targets[link_id])).lstrip("/")


def _refuse_missing_values(sheet: bytes, book: ElementTree.Element) -> None:
    """A library that writes formulas saves no value or a 0 with them, and asks the spreadsheet to work them out."""
    if not re.search(rb"[<:]f[ />]", sheet):
        return
    is_unworked = any(each.get("fullCalcOnLoad") in ("1", "true") for each in book.iterfind("{*}calcPr"))
    for formula in _FORMULA.finditer(sheet):
        is_text = b'"str"' in formula["attributes"] and formula["value"] is not None
        if (not formula["value"] and not is_text) or (is_unworked and formula["value"] in (b"0", b"")):
            cell = re.search(rb'\br="(\w{2,10})"', formula["attributes"])
            raise Unreadable(
                f"the formula in {cell[1].decode() if cell else 'a cell'} has no saved value. "
                "Open the workbook in a spreadsheet, recalculate it, and save it."
            )
