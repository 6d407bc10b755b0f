"""Files as people save them: the clean file's result, or a message that names the cause."""

import csv
import io
import random
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from nl2sql_assets.errors import ConfigError, SourceError
from nl2sql_assets.project.folder import Project

CLEAN = "id,zip,city,price,day\n1,01067,Köln,19.99,2024-01-02\n2,10115,NA,1200.50,2024-03-14\n3,,Ulm,,\n"
TYPES = {"id": "int", "zip": "text", "city": "text", "price": "decimal(38,2)", "day": "date"}
ROWS = [
    (1, "01067", "Köln", Decimal("19.99"), date(2024, 1, 2)),
    (2, "10115", "NA", Decimal("1200.50"), date(2024, 3, 14)),
    (3, None, "Ulm", None, None),
]
GERMAN = "id;zip;city;price;day\n1;01067;Köln;19,99;02.01.2024\n2;10115;NA;1.200,50;14.03.2024\n3;;Ulm;;\n"
SHEET = [list(TYPES), *ROWS]


def assert_clean(result, warning=None):
    assert (result.types, result.rows) == (TYPES, ROWS)
    assert [warning in message for message in result.warnings] == [True] * bool(warning)


@pytest.mark.parametrize(
    ("name", "content"),
    {
        "clean": ("t.csv", CLEAN),
        "upper case": ("T.CSV", CLEAN),
        "BOM": ("t.csv", CLEAN.encode("utf-8-sig")),
        "UTF-16": ("t.tsv", CLEAN.replace(",", "\t").encode("utf-16")),
        "CRLF": ("t.csv", CLEAN.replace("\n", "\r\n")),
        "mixed line ends": ("t.csv", CLEAN.replace("\n", "\r\n", 2)),
        "semicolons": ("t.csv", CLEAN.replace(",", ";")),
        "tabs": ("t.csv", CLEAN.replace(",", "\t")),
        "sep": ("t.csv", "sep=^\n" + CLEAN.replace(",", "^")),
        "empty rows": ("t.csv", f"\n\n{CLEAN},,,,\n\n,,,,\n  \n\t"),
        "empty last column": ("t.csv", CLEAN.replace("\n", ",\n")),
        "short rows": ("t.csv", CLEAN.replace("Ulm,,", "Ulm")),
        "header ends in a delimiter": ("t.csv", CLEAN.replace("day\n", "day,\n")),
        "rows end in a delimiter": ("t.csv", CLEAN.replace("02\n", "02,\n")),
        "a line of spaces": ("t.csv", CLEAN.replace("02\n", "02\n   \n")),
        "padded quotes": ("t.csv", CLEAN.replace("id,zip,city,price,day", '"id", "zip", "city", "price", "day"')),
        "grouped": ("t.csv", CLEAN.replace("1200.50", '"1,200.50"')),
        "money": ("t.csv", CLEAN.replace("1200.50", '"$1,200.50"').replace("19.99", "$19.99")),
        "month first": ("t.csv", CLEAN.replace("2024-01-02", "1/2/2024").replace("2024-03-14", "3/14/2024")),
        "month names": ("t.csv", CLEAN.replace("2024-01-02", "2-Jan-2024").replace("2024-03-14", "14-Mar-2024")),
        "padded": ("t.csv", CLEAN.replace(",", ", ").replace(", ,", ",,").replace(", \n", ",\n")),
    }.values(),
)
def test_text_files_give_the_clean_result(uploads, name, content):
    uploads.put(name, content)
    assert_clean(uploads.read())


@pytest.mark.parametrize(
    "title",
    [
        "Sales\n",
        "Sales, 2024\n\n",
        "By:,Ann,Bo\nOn:,2024-01-01,x\n",
        "Sales,,,,\nBy:,Ann,,,\n,,,,\n",
        '"Two\nlines"\n\n',
    ],
)
@pytest.mark.parametrize("delimiter", ",;")
def test_a_title_is_skipped_and_said_so(uploads, title, delimiter):
    uploads.put("t.csv", (title + CLEAN).replace(",", delimiter))
    assert_clean(uploads.read(), "text above it as a title")


def test_options_say_what_a_file_cannot(uploads):
    uploads.put("t.csv", GERMAN.encode("cp1252"))
    with pytest.raises(SourceError, match=r"'t\.csv'.*not utf-8.*options\.encoding"):
        uploads.read()

    uploads.configure(options={"encoding": "cp1252"})
    assert_clean(uploads.read())
    uploads.configure(options={"encoding": "cp1252", "decimal": ",", "date_format": "%d.%m.%Y"})
    assert_clean(uploads.read())


def test_an_entry_has_options_of_its_own(uploads):
    uploads.put("t.csv", GERMAN.encode("cp1252"))
    uploads.put("bare.csv", "1,10\n2,20\n")
    uploads.configure(tables={"t": {"options": {"encoding": "cp1252"}}, "bare": {"options": {"header_row": 0}}})
    assert_clean(uploads.read())
    assert uploads.read("SELECT sum(column2) FROM bare").rows == [(30,)]


@pytest.mark.parametrize("options", [{"encoding": "nope"}, {"decimal": ";"}, {"date_format": "DD.MM.YYYY"}, {"sep": 1}])
def test_wrong_options_are_refused_with_the_config(uploads, options):
    uploads.configure(options=options)
    with pytest.raises(ConfigError, match=f"options.{next(iter(options))}"):
        Project(uploads.folder)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "4,1,secret,2,2024-01-01,x\n", "row 5 has more cells than the header's 5"),
        ("1,10\n2,20\n", "may have no header.*options.header_row"),
        ("north,10\nsouth,20\n", "may have no header"),
        ("Report,Sales\nBy,Ann\n\nid,n\n1,2\n3,4\n", "either row 1 or row 4"),
        (CLEAN.replace("Köln", '"secret'), "not valid CSV"),
        (CLEAN.replace("Köln", '"secret"x').replace("Ulm", '"U,lm"'), "not valid CSV"),
        ("price\n1,5\n2,5\n", "options.header_row"),
        (CLEAN.encode("utf-16-le").replace(b"\xf6", b"o"), "options.encoding"),
        ("\n\n", "it is empty"),
    ],
)
def test_a_broken_file_fails_only_its_own_queries(uploads, content, message):
    uploads.put("broken.csv", content)
    uploads.put("t.csv", CLEAN)
    with pytest.raises(SourceError, match=f"'broken.csv'.*{message}") as refusal:
        uploads.read("FROM broken")
    assert "secret" not in str(refusal.value)
    assert_clean(uploads.read())


def test_headers_of_numbers_repeats_and_gaps(uploads):
    uploads.put("t.csv", ",2023,a,a\nx,1,2,3\n")
    result = uploads.read()
    assert (list(result.types), result.rows) == (["column1", "2023", "a", "a_2"], [("x", 1, 2, 3)])
    assert len(result.warnings) == 2


def test_a_file_with_only_a_header_has_its_columns(uploads):
    uploads.put("t.csv", "id;name\n")
    assert uploads.read("SELECT count(id) FROM t WHERE name = 'x'").rows == [(0,)]


COLUMNS = {
    "int": (["-5", " 7 "], [-5, 7]),
    "decimal(38,0)": (["1", "9223372036854775808"], [1, 2**63]),
    "decimal(38,18)": (["0.100000000000000001", "1.5e-3"], [Decimal("0.100000000000000001"), Decimal("0.0015")]),
    "bool": (["TRUE", "false"], [True, False]),
    "time": (["10:30:00", "23:59:59.5"], [time(10, 30), time(23, 59, 59, 500000)]),
    "timestamp": (["2024-01-02", "2024-01-02T03:04"], [datetime(2024, 1, 2), datetime(2024, 1, 2, 3, 4)]),
    "timestamptz": (["2024-01-02 03:00:00+02:00", "2024-01-02T01:00Z"], [datetime(2024, 1, 2, 1, tzinfo=UTC)] * 2),
}
STAY_TEXT = [
    ["1", "007"],
    ["+4930123", "1"],
    ["1E5", "2"],
    ["1", "unknown"],
    ["$1", "€2"],
    ["1", "9" * 39],
    ["2024-02-28", "2024-02-30"],
    ["2024-01-02 03:04:05Z", "2024-01-02 03:04:05"],
]


def test_a_column_is_typed_only_if_every_value_fits(uploads):
    columns = [cells for cells, _ in COLUMNS.values()] + STAY_TEXT
    lines = [[f"c{place}" for place in range(len(columns))], *zip(*columns, strict=True)]
    uploads.put("t.csv", "\n".join(map(",".join, lines)))
    result = uploads.read()
    assert list(result.types.values()) == [*COLUMNS, *["text"] * len(STAY_TEXT)]
    assert list(map(list, zip(*result.rows, strict=True))) == [values for _, values in COLUMNS.values()] + STAY_TEXT


def test_the_last_row_counts_as_much_as_the_first(uploads):
    uploads.put("t.csv", "zip,price\n" + "10115,2\n" * 70_000 + "01067,0.125\n")
    result = uploads.read("SELECT min(zip), sum(price) FROM t")
    assert (result.rows, result.warnings) == ([("01067", Decimal("140000.125"))], [])


@pytest.mark.parametrize("seed", range(8))
def test_any_text_comes_back_as_it_was_written(uploads, seed):
    chance = random.Random(seed)
    rows = [tuple("x" + "".join(chance.choices("a\"',;\t|\n #\\é", k=5)) for _ in "abc") for _ in range(20)]
    text = io.StringIO()
    csv.writer(text, delimiter=",;\t|"[seed % 4]).writerows([("a", "b", "c"), *rows])
    uploads.put("t.csv", text.getvalue())
    assert uploads.read().rows == rows


def test_json_lines_keep_every_digit(uploads):
    uploads.put(
        "t.jsonl",
        '\ufeff{"id": "7", "n": 0.100000000000000001, "day": "2024-01-02"}\r\n\r\n{"id": "8", "tags": [1.10]}\r\n',
    )
    assert uploads.read().rows == [
        ("7", Decimal("0.100000000000000001"), date(2024, 1, 2), None),
        ("8", None, None, "[1.10]"),
    ]
    uploads.put("t.jsonl", '{"id": 1}\n{"id": \n')
    with pytest.raises(SourceError, match="line 2 is not a JSON object"):
        uploads.read()


@pytest.mark.parametrize("name", ["t", "t[1]*", "it's"])
def test_parquet_keeps_its_own_types(uploads, name):
    wide = pa.array([Decimal("1.000000000000000000001")], pa.decimal256(50, 21))
    pq.write_table(pa.table({"zip": ["10115"], "n": [0.5]}), uploads.path(f"{name}.parquet"))
    pq.write_table(pa.table({"wide": wide}), uploads.path("wide.parquet"))
    assert uploads.read(f'FROM "{name}", wide').rows == [("10115", 0.5, wide[0].as_py())]


@pytest.mark.parametrize("name", ["t.parquet", "t.xlsx"])
def test_a_file_that_is_not_what_its_name_says(uploads, name):
    uploads.put(name, CLEAN)
    with pytest.raises(SourceError, match=f"Cannot read '{name}': it is no"):
        uploads.read()


def test_a_workbook_has_a_table_for_each_sheet(uploads):
    uploads.put_workbook("T.XLSX", **{"First": SHEET, "Q 2": [["Sales"], [], *SHEET, [], [" "]], "Blank": []})
    assert_clean(uploads.read())
    assert_clean(uploads.read('FROM "t__q 2"'), "Row 3 is taken as the header")
    # The option is for text. A number cell needs none.
    uploads.configure(options={"decimal": ","})
    assert_clean(uploads.read())


def test_a_sheets_cells_are_read_exactly(uploads):
    rows = [
        (1.23456789012e-7, "1.10", datetime(2024, 1, 2, 3, 4, 5), time(10, 30), True, 1),
        (123456789.12, 0.0000000001, datetime(2024, 1, 3), time(0, 1), False, "#DIV/0!"),
        (None, "x", None, None, None, 3),
    ]
    uploads.put_workbook("t.xlsx", Sheet=[list("abcdef"), *rows])
    result = uploads.read()
    assert result.rows == [
        (Decimal("1.23456789012e-7"), *rows[0][1:]),
        (Decimal("123456789.12"), "1e-10", *rows[1][2:5], None),
        rows[2],
    ]
    assert "Column 'f' of 't': Cells with an error" in result.warnings[-1]


def test_a_workbook_that_unpacks_too_large_is_refused(uploads):
    uploads.put_workbook("t.xlsx", Sheet=SHEET)
    with (
        zipfile.ZipFile(uploads.path("t.xlsx"), "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
        archive.open("xl/padding.xml", "w") as member,
    ):
        for _ in range(201):
            member.write(b" " * 10**6)
    with pytest.raises(SourceError, match="unpacks to over 200 MB"):
        uploads.read()


def test_a_far_off_cell_does_not_take_the_machines_memory(uploads):
    with xlsxwriter.Workbook(uploads.path("t.xlsx")) as book:
        sheet = book.add_worksheet()
        sheet.write("A1", "a")
        sheet.write("XFD1048576", "z")
    with pytest.raises(SourceError, match=r"Cannot read 't\.xlsx'.*CSV"):
        uploads.read()


def test_wide_files_and_long_lines_fit_the_readers_memory(uploads):
    uploads.put("wide.csv", ",".join(f"c{place}" for place in range(600)) + "\n" + ("some words," * 599 + "x\n") * 2500)
    uploads.put("long.csv", "id,text\n" + f"1,{'x' * 1_900_000}\n" * 30)
    assert uploads.read("SELECT (SELECT count(c599) FROM wide), sum(length(text)) FROM long").rows == [
        (2500, 57_000_000)
    ]
