from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from nl2sql_assets.errors import SourceError
from tests.support.extracting import extract

CASES = [
    ("BIGINT UNSIGNED", ["1", "18446744073709551615"], "decimal(38,0)", [1, 2**64 - 1]),
    ("BIGINT UNSIGNED", ["1", "NULL"], "int", [1, None]),
    ("INT(5) ZEROFILL", ["12"], "int", [12]),
    ("TINYINT(1)", ["2"], "int", [2]),
    ("YEAR", ["2024"], "int", [2024]),
    ("DECIMAL(38,8)", [f"-{'9' * 30}.{'9' * 8}"], "decimal(38,8)", [Decimal(f"-{'9' * 30}.{'9' * 8}")]),
    ("DECIMAL(5,2) UNSIGNED", ["999.99"], "decimal(5,2)", [Decimal("999.99")]),
    ("DECIMAL(2,2)", ["-0.99"], "decimal(2,2)", [Decimal("-0.99")]),
    ("DECIMAL(65,2)", ["1.5"], "decimal(38,2)", [Decimal("1.50")]),
    ("DOUBLE", ["0.1e0 + 0.2e0", "1e308"], "float", [0.1 + 0.2, 1e308]),
    ("TIME", ["'-800:00:00'", "'01:02:03'"], "text", ["-800:00:00", "01:02:03"]),
    ("DATE", ["'2024-02-29'"], "date", [date(2024, 2, 29)]),
    ("DATETIME(3)", ["'2024-01-01 10:00:00.5'"], "timestamp", [datetime(2024, 1, 1, 10, 0, 0, 500000)]),
    ("TIMESTAMP NULL", ["from_unixtime(86400)"], "timestamptz", [datetime(1970, 1, 2, tzinfo=UTC)]),
    ("BLOB", ["x'00ff41'", "x''", "NULL"], "bytes", [b"\0\xffA", b"", None]),
    ("BIT(9)", ["257"], "bytes", [b"\1\1"]),
    ("TEXT CHARACTER SET latin1", ["'é'", "''", "NULL", "'NULL'"], "text", ["é", "", None, "NULL"]),
    ("VARCHAR(9) COLLATE utf8mb4_bin", ["'😀'"], "text", ["😀"]),
    ("JSON", ["'{\"a\": 0.12345678901234567890123}'"], "text", ['{"a": 0.12345678901234567890123}']),
    ("ENUM('a','b')", ["'b'"], "text", ["b"]),
]
AS_TEXT = [
    ("DATE", ["2024-01-31", "0000-00-00"]),
    ("DATE", ["2024-01-31", "2024-00-15", "0000-01-01"]),
    ("DATETIME", ["2024-01-31 10:00:00", "0000-00-00 00:00:00"]),
    ("DECIMAL(65,0)", ["1", "9" * 43]),
]


def table_of(mysql, declaration, literals):
    mysql.run(f"CREATE TABLE t (i SERIAL, v {declaration})")
    mysql.run(f"INSERT INTO t (v) VALUES {', '.join(f'({literal})' for literal in literals)}")
    return "SELECT v FROM t ORDER BY i"


@pytest.mark.parametrize(("declaration", "literals", "kind", "expected"), CASES)
def test_a_value_is_stored_exactly(read, mysql, declaration, literals, kind, expected):
    stored = read(mysql.url, table_of(mysql, declaration, literals), batch_size=1)
    assert (stored.ref.types, stored.values, stored.warned) == ([kind], expected, [])


@pytest.mark.parametrize("batch_size", [1, 100])
@pytest.mark.parametrize(("declaration", "texts"), AS_TEXT)
def test_what_no_type_holds_is_text_with_a_warning(read, mysql, declaration, texts, batch_size):
    stored = read(mysql.url, table_of(mysql, declaration, [f"'{text}'" for text in texts]), batch_size=batch_size)
    assert (stored.ref.types, stored.values, stored.warned) == (["text"], texts, ["v"])


def test_the_servers_defaults_change_nothing(read, mysql):
    sql = table_of(mysql, "TIMESTAMP NULL", ["from_unixtime(86400)", "NULL", "NULL"])
    mysql.run("SET GLOBAL time_zone = '+05:45', GLOBAL sql_select_limit = 2")
    try:
        assert read(mysql.url, sql).values == [datetime(1970, 1, 2, tzinfo=UTC), None, None]
    finally:
        mysql.run("SET GLOBAL time_zone = DEFAULT, GLOBAL sql_select_limit = DEFAULT")


def test_values_on_both_sides_of_each_length_prefix_and_of_a_packet(read, mysql):
    sizes = [0, 250, 251, 65535, 65536, 0xFFFFFF - 7, 0xFFFFFF - 6, 0x1000000, 1]
    rows = " UNION ALL ".join(f"SELECT {size} AS n" for size in sizes)
    stored = read(mysql.url, f"SELECT repeat('x', n), 'e' FROM ({rows}) t")
    assert [(len(text), end) for text, end in stored.rows] == [(size, "e") for size in sizes]


def test_what_the_server_coerces_gets_a_warning(read, mysql):
    assert "warnings" in read(mysql.url, "SELECT CAST('12abc' AS SIGNED)").ref.warnings[0].message


def test_floats_and_long_concatenations_are_whole(any_mysql, tmp_path):
    any_mysql.run("CREATE TABLE measures (n integer, f float)")
    any_mysql.run("INSERT INTO measures VALUES (2, 123456.75), (1, 16777216), (3, NULL)")
    floats = extract(tmp_path / "f", any_mysql.url, "SELECT f FROM measures ORDER BY n")
    assert (floats.rows, floats.warned) == ([(16777216,), (123456.75,), (None,)], [])
    joined = extract(tmp_path / "a", any_mysql.url, "SELECT length(group_concat(repeat('x', 500000))) FROM measures")
    assert joined.rows == [(1_500_002,)]
    with pytest.raises(SourceError, match="cut the answer short"):
        extract(tmp_path / "b", any_mysql.url, "SELECT length(group_concat(repeat('x', 7000000))) FROM measures")
