from contextlib import closing
from decimal import Decimal

import pytest

from nl2sql_assets import SourceError
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.databases.other import OtherReader
from nl2sql_assets.databases.reader import Query
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.extracting import extract


def table_of(sqlite, declaration, values):
    with closing(sqlite.connect()) as connection, connection:
        connection.execute(f"CREATE TABLE t (v {declaration})")
        connection.executemany("INSERT INTO t VALUES (?)", [(value,) for value in values])
    return "SELECT v FROM t"


@pytest.mark.parametrize("early", [1, 100, 10_000])
@pytest.mark.parametrize(
    ("declaration", "first", "late", "kind", "expected", "warned"),
    [
        ("NUMERIC", 10.00, [19.99], "float", [10, 19.99], []),
        ("", None, ["late"], "text", [None, "late"], []),
        ("INTEGER", None, ["late"], "text", [None, "late"], []),
        ("", 123456789, [2.5, "abc"], "text", ["123456789", "2.5", "abc"], ["v"]),
        ("TEXT", "a", [b"b"], "text", ["a", "\\x62"], ["v"]),
        ("", 0.5, [2**53 + 1], "decimal(38,1)", [Decimal("0.5"), 2**53 + 1], []),
        ("", 2**53 + 1, [1e-300], "text", ["9007199254740993", "1e-300"], ["v"]),
    ],
)
def test_values_decide_the_type(read, sqlite, declaration, first, late, kind, expected, warned, early):
    stored = read(sqlite.url, table_of(sqlite, declaration, [first] * early + late))
    assert (stored.ref.types, stored.warned) == ([kind], warned)
    assert stored.values == expected[:1] * early + expected[1:]


@pytest.mark.parametrize("rows", ["", "(NULL, NULL, NULL, NULL, NULL)"])
def test_the_declaration_decides_without_values(read, sqlite, rows):
    sqlite.run("CREATE TABLE t (a BIGINT, b NVARCHAR(9), c NUMERIC(10,2), d BLOB, e DATETIME)")
    if rows:
        sqlite.run(f"INSERT INTO t VALUES {rows}")
    assert read(sqlite.url, "SELECT * FROM t WHERE :x", {"x": 1}).ref.types == [
        "int",
        "text",
        "decimal(10,2)",
        "bytes",
        "text",
    ]


def test_the_row_past_the_cap_sways_no_type(read, sqlite):
    stored = read(sqlite.url, table_of(sqlite, "", [1, 2, 2.5]), cap=2)
    assert (stored.ref.types, stored.values, stored.ref.truncated) == (["int"], [1, 2], True)


def test_virtual_tables_and_recursion_are_reads(read, sqlite):
    sqlite.run("CREATE VIRTUAL TABLE notes USING fts5(body)")
    sqlite.run("INSERT INTO notes VALUES ('hello there')")
    assert read(sqlite.url, "SELECT body FROM notes WHERE notes MATCH 'hello'").values == ["hello there"]
    assert read(sqlite.url, "SELECT value FROM json_each(:ids)", {"ids": [1, 2]}).values == [1, 2]
    assert read(sqlite.url, "SELECT name FROM pragma_table_info('notes')").values == ["body"]


def test_the_authorizer_stops_what_a_read_only_file_allows(read, sqlite):
    with pytest.raises(SourceError, match=r"authoriz"):
        read(sqlite.url, "SELECT * FROM pragma_optimize")


def test_a_missing_file_is_never_created(read, tmp_path):
    with pytest.raises(SourceError, match=r"does not exist.*absent\.db"):
        read("sqlite:///absent.db", "SELECT 1")
    assert not (tmp_path / "absent.db").exists()


def test_a_file_that_is_no_database_is_named(read, tmp_path):
    (tmp_path / "notes.db").write_text("not a database, but long enough to be read as one" * 9)
    with pytest.raises(SourceError, match="not a database"):
        read("sqlite:///notes.db", "SELECT * FROM t")


def test_the_reader_for_other_dialects_binds_through_sqlalchemy(sqlite, tmp_path):
    datasource = Datasource("db", tmp_path, DatasourceConfig(url=sqlite.url))
    statement = Statement("SELECT ':x 5%' AS a, :x AS b WHERE 2 IN :ids", None)
    batches = []
    parameters = {"x": "it's", "ids": [1, 2]}
    query = Query(datasource, datasource_url(datasource), statement, parameters, 10, None, SourceReport())
    with closing(OtherReader(query)) as reader:
        reader.read(batches.append)
    assert [batch.to_pylist() for batch in batches] == [[{"a": ":x 5%", "b": "it's"}]]


@pytest.mark.parametrize("batch_size", [1, 2, 100])
@pytest.mark.parametrize(
    ("values", "stored"),
    [
        ("(0.1), (0.2), (NULL), (-3)", [Decimal("0.10"), Decimal("0.20"), None, Decimal("-3.00")]),
        ("(0.1), (2), (0.125)", [0.1, 2.0, 0.125]),
        ("(1), (12345678901)", [1, 12345678901]),
        ("(0.1), (2), ('n/a')", ["0.1", "2", "n/a"]),
    ],
)
def test_a_declared_decimal_holds_if_every_value_fits(sqlite, tmp_path, batch_size, values, stored):
    sqlite.run("CREATE TABLE money (v DECIMAL(10, 2))")
    sqlite.run(f"INSERT INTO money VALUES {values}")
    rows = extract(tmp_path / "out", sqlite.url, "SELECT v FROM money", batch_size=batch_size).rows
    assert [repr(value) for (value,) in rows] == list(map(repr, stored))
