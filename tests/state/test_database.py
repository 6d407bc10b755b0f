import multiprocessing
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

from nl2sql_assets.databases.connections import parse_url
from nl2sql_assets.errors import Stopped
from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.leases import Leases
from nl2sql_assets.storage.state.tables import leases as lease_table
from nl2sql_assets.streaming.stopping import Stop, stoppable
from tests.support.servers import wait_until


@pytest.fixture
def file_url(tmp_path):
    return sa.URL.create("sqlite", database=str(tmp_path / "state.db"))


def test_many_threads_never_overfill_a_pool_of_slots(state):
    leases, inside, most = Leases(state), set(), []

    def work(number):
        with leases.slot("pool", 3, f"run {number}", lambda: None):
            inside.add(number)
            leases.holder("pool/0")
            most.append(len(inside))
            inside.remove(number)

    with ThreadPoolExecutor(16) as threads:
        list(threads.map(work, range(64)))
    assert len(most) == 64
    assert max(most) <= 3
    assert leases.liveness("") == {}


def test_reading_does_not_wait_for_a_writer(state):
    leases = Leases(state)
    leases.acquire("a", "run")
    with ThreadPoolExecutor(1) as other, state.transaction() as connection:
        connection.execute(lease_table.delete())
        assert other.submit(leases.holder, "a").result(timeout=20) == "run"


def test_a_forked_child_and_its_parent_both_go_on(state):
    def in_child():
        assert leases.acquire("child's first", "child")
        started.set()
        assert parent_closed.wait(20)
        assert leases.acquire("child's second", "child")

    leases, context = Leases(state), multiprocessing.get_context("fork")
    started, parent_closed = context.Event(), context.Event()
    leases.acquire("parent's", "parent")
    child = context.Process(target=in_child)
    child.start()
    assert started.wait(20)
    assert leases.holder("child's first") == "child"
    state.close()
    parent_closed.set()
    child.join()
    assert leases.liveness("") == {"parent's": True, "child's first": False, "child's second": False}


def test_connections_that_postgresql_dropped_are_replaced(postgres, tmp_path):
    leases = Leases(StateDatabase(parse_url(postgres.url, tmp_path, "state")))
    leases.acquire("a", "run")
    others = "datname = current_database() AND pid <> pg_backend_pid() AND backend_type = 'client backend'"
    assert (True,) in postgres.run(f"SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE {others}")
    assert leases.holder("a") == "run"


@pytest.mark.parametrize("deleted", ["state.db", "state.db*"])
def test_a_deleted_file_is_made_anew_for_all_who_had_it_open(file_url, tmp_path, deleted):
    one, other = Leases(StateDatabase(file_url)), Leases(StateDatabase(file_url))
    one.acquire("old", "run")
    assert other.holder("old") == "run"
    for path in tmp_path.glob(deleted):
        path.unlink()
    assert one.acquire("new", "run")
    assert other.liveness("") == {"new": True}
    with closing(sqlite3.connect(file_url.database)) as database:
        assert database.execute("SELECT name FROM leases").fetchall() == [("new",)]
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_a_lease_whose_release_fails_goes_later(file_url):
    leases = Leases(StateDatabase(file_url))
    leases.acquire("a", "run")
    with closing(sqlite3.connect(file_url.database, isolation_level=None)) as database:
        with leases.keep("a", "run"):
            database.execute("ALTER TABLE leases RENAME TO away")
        database.execute("ALTER TABLE away RENAME TO leases")
    wait_until(lambda: leases.acquire("a", "next run"), "the lease to go", seconds=20)


def test_the_wait_for_a_slot_can_be_stopped(file_url):
    leases, stop = Leases(StateDatabase(file_url)), Stop()
    leases.take_slot("pool", 1, "first")
    cancel = threading.Timer(0.1, stop.set, [Stopped("Cancelled.")])
    with pytest.raises(Stopped), stoppable(stop), leases.slot("pool", 1, "second", cancel.start):
        pass
