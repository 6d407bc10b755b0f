"""Keys and stamps that differ stay different, whatever an existing table takes for equal."""

import pytest

from tests.support.api import records

OWN = {"mode": "upsert", "key": ["k"], "stamp": False}
CITEXT = "CREATE EXTENSION citext"
BLIND = "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)"
MYSQL_KEYS = [
    ("k varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY", "AB", "the collation utf8mb4_general_ci"),
    ("k varchar(9) COLLATE utf8mb4_unicode_ci PRIMARY KEY", "áb", "the collation utf8mb4_unicode_ci"),
    ("k varchar(9) COLLATE utf8mb4_bin PRIMARY KEY", "ab ", "the collation utf8mb4_bin"),
    ("k varchar(9) COLLATE latin1_swedish_ci PRIMARY KEY", "áb", "the collation latin1_swedish_ci"),
    ("k text COLLATE utf8mb4_bin, UNIQUE KEY short (k(2))", "abc", "a prefix of length 2 (in the index 'short')"),
]
LOOSE_KEYS = [
    *[(kind, [], *case) for kind in ("mysql", "oracle_mysql") for case in MYSQL_KEYS],
    ("postgres", [CITEXT], "k citext PRIMARY KEY", "AB", "its type, citext"),
    ("postgres", [BLIND], "k text COLLATE blind PRIMARY KEY", "Áb", "the collation blind"),
    ("sqlite", [], "k text COLLATE NOCASE PRIMARY KEY", "AB", "the collation NOCASE"),
    ("sqlite", [], "k text COLLATE RTRIM UNIQUE ON CONFLICT REPLACE", "ab ", "the collation RTRIM"),
]


@pytest.mark.parametrize(("kind", "setup", "key", "twin", "said"), LOOSE_KEYS)
def test_keys_that_only_look_the_same_are_refused(request, write, kind, setup, key, twin, said):
    database = request.getfixturevalue(kind)
    for statement in setup:
        database.run(statement)
    for table, second_index in (("one_index", ""), ("two_indexes", "UNIQUE")):
        database.run(f"CREATE TABLE {table} (v integer, other integer {second_index}, {key})")
        keys = OWN | {"table": table}
        assert said in write.refused(database, [{"k": "ab", "v": 1}, {"k": twin, "v": 2}], **keys)
        write(database, [{"k": "ab", "v": 3}], [{"k": "ab", "v": 4}, {"k": "é", "v": 5}], [{"k": "é"}], **keys)
        assert said in write.refused(database, [{"k": "new", "v": 6}, {"k": twin, "v": 7}], **keys)
        assert sorted(database.run(f"SELECT k, v FROM {table}")) == [("ab", 4), ("é", None)]


def test_an_index_with_a_collation_of_its_own(postgres, sqlite, write):
    postgres.run(BLIND)
    for database, collation in ((postgres, "blind"), (sqlite, "NOCASE")):
        database.run("CREATE TABLE t (k text)")
        database.run(f"CREATE UNIQUE INDEX folded ON t (k COLLATE {collation})")
        write(database, [{"k": "ab"}], [{"k": "ab"}], **OWN)
        large = [{"k": f"{number:0100}"} for number in range(1000)]
        assert f"the collation {collation}" in write.refused(database, [*large, {"k": "AB"}], **OWN)
        assert database.run("SELECT k FROM t") == [("ab",)]


def test_a_unique_index_on_part_of_the_key_merges_nothing(database, write):
    database.run("CREATE TABLE t (a integer UNIQUE, b integer, v integer)")
    pages = [{"a": 1, "b": 1, "v": 1}], [{"a": 1, "b": 2, "v": 2}]
    write.refused(database, *pages, mode="upsert", key=["a", "b"], stamp=False)
    assert database.run("SELECT * FROM t") == [(1, 1, 1)]


def test_sqlite_replaces_no_other_tenants_row(sqlite, write):
    sqlite.run("CREATE TABLE t (id integer PRIMARY KEY ON CONFLICT REPLACE)")
    write(sqlite, records(1), mode="upsert", key="id")
    write.refused(sqlite, records(1), tenant="globex", mode="upsert", key="id")
    assert sqlite.run("SELECT tenant_id FROM t") == [("acme",)]


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("postgres", "citext"),
        ("mysql", "varchar(40) COLLATE utf8mb4_general_ci"),
        ("oracle_mysql", "varchar(40) CHARACTER SET utf16"),
        ("sqlite", "text COLLATE NOCASE"),
    ],
)
def test_stamps_that_differ_in_case_are_anothers(request, write, kind, text):
    database = request.getfixturevalue(kind)
    if kind == "postgres":
        database.run(CITEXT)
    database.run(f"CREATE TABLE t (id integer, tenant_id {text}, request_id {text}, node_id {text})")
    for number, owner in enumerate([{"tenant": "ACME"}, {"request": "R1"}, {"node": "N"}, {}, {}]):
        write(database, records(number), **owner)
    assert database.run("SELECT id FROM t ORDER BY id") == [(0,), (1,), (2,), (4,)]
    assert "It compares 'tenant_id' by" in write.refused(database, records(0), mode="upsert", key="id")
    assert database.run("SELECT tenant_id FROM t WHERE id = 0") == [("ACME",)]


def test_a_stamp_is_not_taken_for_the_number_that_it_resembles(database, write):
    database.run("CREATE TABLE t (id integer, tenant_id integer)")
    write(database, records(1), tenant="7")
    write(database, records(2), tenant="7")
    write.refused(database, records(3), tenant="007")
    assert database.run("SELECT id FROM t") == [(2,)]


def test_keys_and_stamps_added_to_a_case_insensitive_table_are_exact(any_mysql, write):
    any_mysql.run("CREATE TABLE t (v integer) COLLATE latin1_swedish_ci")
    for tenant in ("acme", "ACME"):
        write(any_mysql, [{"k": "a"}, {"k": "A"}], tenant=tenant, mode="upsert", key="k")
    assert any_mysql.run("SELECT count(*) FROM t") == [(4,)]
