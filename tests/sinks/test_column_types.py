"""Existing columns of the types that the server reads from text."""

import json
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.api import MARKER

# A declaration, a value that it holds, how that reads back, and values that it would change.
MYSQL = [
    ("enum('x','y')", "y", "y", ["2", 2, "X", "x ", ""]),
    (r"enum('it''s','a\\b','2')", "a\\b", "a\\b", ["1", "it''s"]),
    ("set('a','b')", "a,b", "a,b", ["3", 3, "A", "a,a", "b,a", "a,"]),
    ("year", 1969, "1969", ["69", 69, 0, "0", 2156]),
    ("char(4)", "ab", "ab", ["ab "]),
    ("tinytext", "é" * 127, "é" * 127, ["é" * 127 + "   ", "é" * 128]),
    ("tinytext CHARACTER SET latin1", "é" * 255, "é" * 255, ["é" * 255 + " "]),
    ("binary(2)", b"ab", "ab", [b"a"]),
    ("bit(8)", 65, "A", ["A", "01000001"]),
    ("float(12,2)", Decimal("1.25"), "1.25", [Decimal("1e-31")]),
]
POSTGRES = [
    ("text", "a", "a", [f"{MARKER}\0"]),
    ("char(4)", "ab  ", "ab", ["ab "]),
    ("bpchar", "ab", "ab", ["ab "]),
    ("name", "a" * 63, "a" * 63, ["é" * 32]),
    ('"char"', "a", "a", ["ab"]),
    ("jsonb", '{"a":1234567890123456789012345}', '{"a": 1234567890123456789012345}', ['{"a":1,"a":2}', r'"\u0000"']),
    ("interval(0)", "PT1S", "00:00:01", ["PT1.5S"]),
    ("interval day", "2 days", "2 days", ["P1DT2H"]),
    ("timetz(0)", "09:30:00+02", "09:30:00+02", ["09:30:00.5+02"]),
    ("inner_code", "ab", "ab", ["ab "]),
    ("integer[]", [1, None, 2], "{1,NULL,2}", [[2**31], [1.5], ["007"], 1, "[[1],[2,3]]", "[[],[]]", "[1,[2]]"]),
    ("integer[]", "[[1,2],[null,4]]", "{{1,2},{NULL,4}}", ['{"a":1}']),
    ("integer[]", "[0:1]={1, NULL}", "[0:1]={1,NULL}", ["{1.5}"]),
    ("integer[]", "[]", "{}", [""]),
    ("numeric(5,2)[]", [Decimal("1.50")], "{1.50}", [[Decimal("1.005")], "{1.005}", "[1.005]"]),
    ("code[]", ["ab"], "{ab}", [["ab "], ["a\0"]]),
    ("boolean[]", [True, False], "{t,f}", [[2]]),
    ("bytea[]", [b"\0\xff"], r'{"\\x00ff"}', [["AP8="]]),
    ("jsonb[]", '[{"a":1.10}]', r'{"{\"a\": 1.10}"}', [["a"]]),
    ("timestamp[]", [datetime(2025, 1, 31)], '{"2025-01-31 00:00:00"}', [[datetime(2025, 1, 31, tzinfo=UTC)]]),
]


def check_column(database, write, declaration, fits, read_back, misses, as_text):
    database.run("DROP TABLE IF EXISTS t")
    database.run(f"CREATE TABLE t (v {declaration})")
    sink, sinks = write.attempt(database)
    with sinks:
        sinks.write(sink, pa.record_batch({"v": [fits]}))
    for value in misses:
        message = write.refused(database, pa.record_batch({"v": [None, value]}), request="r2")
        assert "column 'v', row 2 of this page or batch, does not fit" in message, (declaration, value)
    assert database.run(f"SELECT {as_text} FROM t") == [(read_back,)], declaration


def test_mysql_columns_hold_a_value_exactly_or_refuse_it(any_mysql, write):
    for case in MYSQL:
        check_column(any_mysql, write, *case, "CAST(v AS char)")


def test_postgres_columns_hold_a_value_exactly_or_refuse_it(postgres, write):
    postgres.run("CREATE DOMAIN code AS varchar(2); CREATE DOMAIN inner_code AS code")
    for case in POSTGRES:
        check_column(postgres, write, *case, "v::text")


def test_mysql_json_is_exact_or_refused(oracle_mysql, write):
    fits = "[18446744073709551615, -9223372036854775808, 0.1]"
    misses = ["[1234567890123456789012345]", "0.12345678901234567890", '{"a": {"b": 1, "b": 2}}', "1e999", MARKER]
    check_column(oracle_mysql, write, "json", fits, fits, misses, "v")


def test_mariadb_json_is_text_and_keeps_any_number(mysql, write):
    check_column(mysql, write, "json", "[1234567890123456789012345]", "[1234567890123456789012345]", [], "v")


def test_a_float_with_places_widens_for_a_number_that_it_would_round(any_mysql, write):
    any_mysql.run("CREATE TABLE t (v float(12,2))")
    write(any_mysql, [{"v": 16777217}])
    assert any_mysql.run("SELECT v FROM t") == [(16777217,)]


@pytest.mark.parametrize("character_set", ["latin1", "utf8mb3"])
def test_a_character_that_the_column_lacks_is_refused_by_the_columns_name(any_mysql, write, character_set):
    any_mysql.run(f"CREATE TABLE t (v text CHARACTER SET {character_set})")
    assert "column 'v'" in write.refused(any_mysql, [{"v": "é"}], [{"v": f"{MARKER}😀"}])
    assert any_mysql.run("SELECT v FROM t") == [("é",)]


def test_a_refusal_says_which_rule_is_broken(postgres, write):
    assert "cannot store the NUL character" in write.refused(postgres, [{"v": "\0"}])


@settings(max_examples=15)
@given(rows=st.lists(st.none() | st.lists(st.none() | st.just("NULL") | st.text('a {}",\\%s\né')), min_size=1))
def test_any_list_of_texts_reaches_an_array_unchanged(postgres, write, rows):
    postgres.run("DROP TABLE IF EXISTS t; CREATE TABLE t (id integer, list text[], json text[], literal text[])")
    spelled = "SELECT " + ", ".join(["%s::text[]::text"] * len(rows))
    columns = {
        "id": range(len(rows)),
        "list": pa.array(rows, pa.list_(pa.string())),
        "json": [None if row is None else json.dumps(row) for row in rows],
        "literal": postgres.run(spelled, rows)[0],
    }
    write(postgres, pa.record_batch(columns))
    assert postgres.run("SELECT list, json, literal FROM t ORDER BY id") == [(row, row, row) for row in rows]
