import io
import zipfile
from datetime import UTC, date, datetime
from decimal import Decimal

import fastexcel
import pyarrow as pa
import pytest
from openpyxl import load_workbook

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.storage.artifacts import workbook
from tests.support.stores import open_workspace, publish


def exported(tmp_path, rows, **wanted):
    workspace = open_workspace(tmp_path)
    publish(workspace, rows=rows)
    return b"".join(workspace.reader("acme").xlsx("r1", "top", **wanted))


def test_excel_gets_each_value_as_it_is_or_as_text(tmp_path):
    cases = [
        *(
            (text, text)
            for text in (
                "+44 20",
                "=1+1",
                "{=1}",
                "007",
                "http://x",
                "<r>a&<b></r>",
                " a\nb ",
                "_x0041_x0042_",
                "_x0041\x01",
            )
        ),
        (-5, -5.0),
        (10**15 - 1, 1e15 - 1),
        (2**53 + 1, "9007199254740993"),
        (Decimal("19.99"), 19.99),
        (Decimal("12345678901234.56"), "12345678901234.56"),
        (Decimal("0.1234567890123456789"), pytest.approx(0.1234567890123456789, 1e-15)),
        (0.1 + 0.2, 0.3),
        (1e20, 1e20),
        (float("nan"), "NaN"),
        (True, True),
        (date(2025, 1, 31), datetime(2025, 1, 31)),
        (date(1899, 1, 31), "1899-01-31"),
        (datetime(2025, 1, 31, 9, 30), datetime(2025, 1, 31, 9, 30)),
        (datetime(2025, 1, 31, 9, 30, 0, 1), datetime(2025, 1, 31, 9, 30)),
        (datetime(2025, 1, 31, tzinfo=UTC), "2025-01-31T00:00:00+00:00"),
        ([1, None], "[1,null]"),
    ]
    content = exported(tmp_path, {f"={place}": [stored] for place, (stored, _) in enumerate(cases)})
    [row] = fastexcel.read_excel(content).load_sheet(0).to_arrow().to_pylist()
    assert row == {f"={place}": read for place, (_, read) in enumerate(cases)}
    assert b"<f>" not in zipfile.ZipFile(io.BytesIO(content)).read("xl/worksheets/sheet1.xml")


def test_a_column_is_all_numbers_or_all_text_and_its_header_says_why(tmp_path):
    rows = {"id": [1, 2**53 + 1], "day": [date(2025, 1, 1), date(1899, 1, 1)], "sum": [1.5, 2746.6299999999997]}
    sheet = load_workbook(io.BytesIO(exported(tmp_path, rows))).active
    assert [[cell.data_type for cell in row] for row in sheet.iter_rows(2)] == [["s", "s", "n"]] * 2
    ids, days, sums = (cell.comment for cell in sheet[1])
    assert ("15 digits" in ids.text, "March 1900" in days.text, sums) == (True, True, None)


def test_what_a_sheet_cannot_hold_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 2)
    rows = pa.table({"n": [1, 2, 3], "text": ["a", "b", "c" * 32_768]})
    for wanted in ({}, {"filters": {"n": "gt:0"}}):
        with pytest.raises(ConfigError, match="3 rows, and an Excel sheet holds 2"):
            exported(tmp_path, rows, **wanted)
    with pytest.raises(ConfigError, match="Column 'text', row 2: the text is longer"):
        exported(tmp_path, rows, filters={"n": "gt:1"})
    assert fastexcel.read_excel(exported(tmp_path, rows, filters={"n": "lt:3"})).load_sheet(0).height == 2
