import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import date
from decimal import Decimal

import pyarrow as pa
import pytest

from nl2sql_assets.errors import ConfigError, ConnectionLost, SinkError
from nl2sql_assets.sinks.tables import sink_type
from tests.support.api import MARKER, datasource, records

UPSERT = {"mode": "upsert", "key": ["id"]}


def test_append_creates_the_table_and_stamps_the_rows(database, write):
    references = write(database, records(1, 2), records(3))
    assert database.run("SELECT * FROM t") == [(number, "acme", "r1", "n") for number in (1, 2, 3)]
    assert references == [{"sink_type": database.kind, "table": "t", "row_count": 3, "key_range": {}}]
    target = {"sink_type": database.kind, "table": "t", "case_index": None}
    assert write.events[0] == ("sink.start", "n.sink", target)
    first, second = write.events.of("sink.done")
    assert first.pop("execution_time") > 0
    assert first == {**target, "rows_affected": 2, "columns_added": ["id", "tenant_id", "request_id", "node_id"]}
    assert second["columns_added"] == []


def test_a_retried_append_deletes_only_its_own_rows(database, write):
    for number, owner in enumerate([{}, {"tenant": "globex"}, {"request": "r2"}, {"node": "other"}]):
        write(database, records(number), **owner)
    write(database, records(8), records(9))
    assert database.run("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,), (8,), (9,)]
    write(database, records(7))
    assert database.run("SELECT id FROM t ORDER BY id") == [(1,), (2,), (3,), (7,)]


def test_upsert_matches_on_tenant_and_key_and_the_last_row_wins(database, write):
    write(database, [{"id": 1, "v": "old"}, {"id": 2, "v": "kept"}], **UPSERT)
    write(database, [{"id": 1, "v": "theirs"}], tenant="globex", **UPSERT)
    write(database, [{"id": 1, "v": "first"}, {"id": 3, "v": None}, {"id": 1, "v": "last"}], request="r2", **UPSERT)
    assert database.run("SELECT tenant_id, id, v, request_id FROM t ORDER BY 1, 2") == [
        ("acme", 1, "last", "r2"),
        ("acme", 2, "kept", "r1"),
        ("acme", 3, None, "r2"),
        ("globex", 1, "theirs", "r1"),
    ]


def test_text_keys_differ_by_case_accent_and_trailing_space(database, write):
    keys = [{"a": text, "b": "x", "c": date(2025, 1, 1)} for text in ("e", "E", "é", "e ")]
    write(database, keys, keys, mode="upsert", key=["a", "b", "c"])
    assert database.run("SELECT count(*) FROM t") == [(4,)]


def test_upsert_clears_a_value_that_is_null_or_left_out(database, write):
    write(database, [{"id": 1, "a": 1, "b": 1}], [{"id": 1, "a": None}], **UPSERT)
    assert database.run("SELECT a, b FROM t") == [(None, None)]


def test_a_late_column_takes_the_type_of_its_first_value(database, write):
    write(database, [{"id": 1, "late": None}], [{"id": 2, "late": 5}])
    assert database.run("SELECT late FROM t ORDER BY id") == [(None,), (5,)]
    assert write.events.of("sink.done")[1]["columns_added"] == ["late"]


def test_an_empty_batch_with_types_creates_the_table(database, write):
    write(database, [], **UPSERT)
    write(database, pa.record_batch({"id": pa.array([], pa.int64())}), **UPSERT)
    assert database.run("SELECT id, tenant_id FROM t") == []


@pytest.mark.parametrize("keys", [{}, UPSERT])
def test_names_stay_names(database, write, keys):
    table = 'a.b"`; DROP TABLE t; -- %s %(x)s'
    record = {
        name: name for name in ("select", "%(x)s", "a b", '"); --', "`", "100% :x ?", "é\\", ") VALUES (%s)", "id")
    }
    write(database, [record], [record | {"late'%": "x"}], table=table, **keys)
    mark = "`" if database.kind == "mysql" else '"'
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        cursor.execute(f"SELECT * FROM {mark}{table.replace(mark, mark * 2)}{mark}")
        stored = dict(zip([column[0] for column in cursor.description], cursor.fetchall()[-1], strict=True))
    assert stored.items() >= (record | {"late'%": "x"}).items()


@pytest.mark.parametrize(("kind", "name"), [("postgres", "é" * 32), ("mysql", "a" * 65), ("sqlite", "")])
def test_a_name_that_the_database_would_change_is_refused(request, write, kind, name):
    assert "cannot hold the name" in write.refused(request.getfixturevalue(kind), [{name: 1}])


def test_names_that_differ_in_case(sqlite, postgres, write):
    assert "are one name" in write.refused(sqlite, [{"id": 1, "ID": 2}])
    write(postgres, [{"id": 1, "ID": 2}])
    assert postgres.run('SELECT id, "ID" FROM t') == [(1, 2)]


def test_a_record_cannot_forge_a_stamp(database, write):
    write(database, [{"tenant_id": "globex", "node_id": 7, "node_id_2": 8}], mode="upsert", key=["node_id"])
    assert database.run("SELECT tenant_id, tenant_id_2, node_id, node_id_3, node_id_2 FROM t") == [
        ("acme", "globex", "n", 7, 8)
    ]


def test_a_table_in_another_schema(postgres, write):
    postgres.run("CREATE SCHEMA raw")
    for _ in range(2):
        (reference,) = write(postgres, records(1), schema="raw")
    assert (postgres.run("SELECT id FROM raw.t"), reference["table"]) == ([(1,)], "raw.t")


def test_unstamped_upsert_serves_an_existing_table(database, write):
    assert "does not exist" in write.refused(database, records(1), stamp=False, **UPSERT)
    database.run("CREATE TABLE t (id integer PRIMARY KEY, v varchar(9), theirs integer DEFAULT 5)")
    database.run("INSERT INTO t VALUES (1, 'old', 7)")
    write(database, [{"id": 1, "v": "new"}, {"id": 2, "v": "b"}], stamp=False, **UPSERT)
    write(database, records(1, 3), stamp=False, **UPSERT)
    assert database.run("SELECT * FROM t ORDER BY id") == [(1, "new", 7), (2, "b", 5), (3, None, 5)]


def test_a_tables_own_key_never_lets_one_tenant_overwrite_another(database, write):
    database.run("CREATE TABLE t (id integer PRIMARY KEY, v text)")
    write(database, [{"id": 1, "v": "ours"}], [{"id": 1, "v": "still ours"}], **UPSERT)
    write.refused(database, [{"id": 1, "v": MARKER}], tenant="globex", **UPSERT)
    assert database.run("SELECT tenant_id, v FROM t") == [("acme", "still ours")]


def test_a_clash_in_another_unique_index_changes_no_row(database, write):
    database.run("CREATE TABLE t (id integer, mail varchar(20) UNIQUE, v integer)")
    write(database, [{"id": 1, "mail": MARKER, "v": 1}], **UPSERT)
    write(database, [{"id": 1, "mail": "b", "v": 2}], tenant="globex", **UPSERT)
    write.refused(database, [{"id": 1, "mail": MARKER, "v": 3}], tenant="globex", **UPSERT)
    assert database.run("SELECT v FROM t ORDER BY v") == [(1,), (2,)]


@pytest.mark.parametrize("keys", [{}, UPSERT])
def test_a_refused_row_takes_its_whole_page_with_it_and_is_not_quoted(database, write, keys):
    database.run("CREATE TABLE t (id integer, v varchar(400) CHECK (v NOT LIKE 'zq%'))")
    page = [{"id": number, "v": "x" * 400} for number in range(2, 3000)] + [{"id": 0, "v": MARKER}]
    message = write.refused(database, [{"id": 1, "v": "a"}], page, **keys)
    assert message.startswith("The sink to table 't' of datasource 'warehouse' failed: the database refused it")
    assert "check" in message.partition("(")[2].partition(")")[0].lower()
    assert database.run("SELECT id FROM t") == [(1,)]
    assert len(write.events.of("sink.done")) == 1


@pytest.mark.parametrize(("page", "said"), [(records(1, None), "NULL in row 2"), ([{"idd": 1}], "Did you mean 'idd'?")])
def test_upsert_needs_its_key_in_every_row(sqlite, write, page, said):
    assert said in write.refused(sqlite, page, **UPSERT)


def test_the_key_range_shows_numbers_and_dates_but_no_text(sqlite, write):
    day = date(2025, 1, 31)
    pages = [[{"id": key, "day": day, "name": MARKER}] for key in (10, Decimal("9.5"), 200)]
    (reference,) = write(sqlite, *pages, mode="upsert", key=["id", "day", "name"])
    assert reference["key_range"] == {"min_id": "9.5", "max_id": 200, "min_day": str(day), "max_day": str(day)}


def test_runs_create_alter_and_fill_one_table_at_once(database, write):
    together = threading.Barrier(4)

    def run(number):
        pages = [
            [{"id": key, "v": value, f"own{number}": 1, f"shared{step}": 1} for key in range(step * 50, step * 50 + 50)]
            for step, value in enumerate([1, Decimal(f"0.{'1' * (number + 1)}"), 2])
        ]
        together.wait()
        write(database, *pages, tenant=f"t{min(number, 2)}", **UPSERT)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert database.run("SELECT count(*), count(shared2) FROM t") == [(450, 150)]
    values = database.run("SELECT v FROM t WHERE id = 50 AND tenant_id < 't2' ORDER BY tenant_id")
    assert [Decimal(str(value)) for (value,) in values] == [Decimal("0.1"), Decimal("0.11")]


def test_nodes_of_one_request_append_to_one_new_table_at_once(database, write):
    together = threading.Barrier(4)

    def run(number):
        together.wait()
        for _ in range(2):
            write(database, records(1, 2), [{"id": 3, f"own{number}": 1}], node=f"n{number}")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(run, range(4)))
    assert database.run("SELECT sum(id) FROM t GROUP BY node_id") == [(6,)] * 4


def test_sinks_merge_into_a_table_with_two_unique_indexes_at_once(database, write):
    database.run("CREATE TABLE t (id integer PRIMARY KEY, mail integer UNIQUE)")
    pages = [records(*range(start, start + 50)) for start in range(0, 200, 50)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: write(database, *pages, stamp=False, **UPSERT), range(4)))
    assert database.run("SELECT count(*) FROM t") == [(200,)]


@pytest.mark.parametrize("table", ["excluded", "existing", "new"])
def test_a_table_may_be_called_like_an_upserts_alias(database, write, table):
    write(database, [{"id": 1, "v": 1}], [{"id": 1, "v": 2}], table=table, **UPSERT)
    assert database.run(f"SELECT v FROM {table}") == [(2,)]


@pytest.mark.parametrize("kind", ["postgres", "mysql"])
def test_a_lost_connection_may_be_retried(request, write, kind):
    database = request.getfixturevalue(kind)
    sink, sinks = write.attempt(database)
    with sinks:
        sinks.write(sink, pa.record_batch({"id": [1]}))
        if kind == "postgres":
            others = "datname = current_database() AND pid <> pg_backend_pid()"
            database.run(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE {others}")
        else:
            others = "db = database() AND id <> connection_id()"
            (newest,) = database.run(f"SELECT max(id) FROM information_schema.processlist WHERE {others}")[0]
            database.run(f"KILL {newest}")
        with pytest.raises(ConnectionLost, match="the connection was lost"):
            sinks.write(sink, pa.record_batch({"id": [2]}))


def test_the_timeout_bounds_the_wait_for_a_lock(database, write):
    write(database, records(1))
    with closing(database.connect()) as holder:
        holder.cursor().execute("BEGIN")
        holder.cursor().execute("UPDATE t SET id = 2")
        with pytest.raises(SinkError, match=r"canceled|timeout|busy"):
            write(database, records(3), timeout=0.2)
    assert [kind for kind, *_ in write.events] == ["sink.start", "sink.error"]


@pytest.mark.parametrize(
    "settings",
    [{"url": "sqlite:///a.db"}, {"url": "oracle://a/b", "writable": True}, {"adapter": "a:B", "writable": True}],
)
def test_only_some_datasources_take_sinks(tmp_path, settings):
    with pytest.raises(ConfigError, match="A sink cannot write to datasource 'd'"):
        sink_type(datasource("d", tmp_path, **settings))
