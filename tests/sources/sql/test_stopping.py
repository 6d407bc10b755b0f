"""A stop ends our query on the server, and nothing else. A query that the server gives up may be tried again."""

import signal
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain, repeat

import pytest

from nl2sql_assets import ConnectionLost
from nl2sql_assets.errors import Stopped
from nl2sql_assets.streaming.stopping import Stop, stoppable
from tests.support.extracting import extract
from tests.support.relay import Relay
from tests.support.servers import Database, MariaDb, Postgres, Standby, wait_until

pytestmark = pytest.mark.slow

STALLED = {
    "postgresql": "SELECT pg_sleep(3600)",
    "mysql": "SELECT sleep(3600)",
    "sqlite": "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT max(i) FROM n",
}
SLEEPERS = {
    "postgresql": "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'PgSleep'",
    "mysql": "SELECT id FROM information_schema.processlist WHERE db = database() AND state = 'User sleep'",
}


@contextmanager
def stopped_afterwards(read, url, sql):
    stop = Stop()

    def work():
        with stoppable(stop):
            read(url, sql)

    with ThreadPoolExecutor() as pool:
        reading = pool.submit(work)
        try:
            yield
        finally:
            stop.set(Stopped("enough"))
        with pytest.raises(Stopped, match="enough"):
            reading.result(30)


def is_reading():
    return any(thread.name == "nl2sql-producer" for thread in threading.enumerate())


def is_running(database):
    return database.run(SLEEPERS[database.kind]) if database.kind in SLEEPERS else is_reading()


def test_a_stop_ends_the_query(read, any_database):
    with stopped_afterwards(read, any_database.url, STALLED[any_database.kind]):
        wait_until(lambda: is_running(any_database), "the query")
    wait_until(lambda: not is_running(any_database) and not is_reading(), "the query to end", 30)


def test_a_stop_ends_the_query_behind_a_pooler(read, pgbouncer, postgres):
    with stopped_afterwards(read, pgbouncer.url, STALLED["postgresql"]):
        wait_until(lambda: is_running(postgres), "the query")
    wait_until(lambda: not is_running(postgres), "the query to end", 30)


@pytest.mark.parametrize("scheme", ["postgresql", "mysql"])
def test_a_stop_does_not_wait_for_a_silent_server(tmp_path, scheme):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"{scheme}://u@127.0.0.1:{silent.getsockname()[1]}/d?connect_timeout=600"
        with stopped_afterwards(partial(extract, tmp_path), url, "SELECT 1"):
            accepted, _ = silent.accept()
        accepted.close()


def test_connect_timeout_covers_a_mysql_server_that_never_greets(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(ConnectionLost, match="timed out"):
        extract(tmp_path, f"mysql://u@127.0.0.1:{silent.getsockname()[1]}/d?connect_timeout=1", "SELECT 1")


def test_a_cancel_that_gets_no_answer_stalls_no_thread(postgres, postgres_server, tmp_path):
    server = postgres_server.process
    # Were this process frozen, only another one could wake the server.
    rescue = f"import os, time; time.sleep(30); os.kill({server.pid}, {signal.SIGCONT})"
    with subprocess.Popen([sys.executable, "-c", rescue]) as rescuer:
        try:
            with stopped_afterwards(partial(extract, tmp_path), postgres.url, STALLED["postgresql"]):
                wait_until(lambda: is_running(postgres), "the query")
                server.send_signal(signal.SIGSTOP)
            assert rescuer.poll() is None
        finally:
            rescuer.kill()
            server.send_signal(signal.SIGCONT)
    wait_until(lambda: not is_running(postgres), "the query to end", 30)


def test_behind_a_load_balancer_only_our_own_session_is_killed(tmp_path):
    with MariaDb() as ours, MariaDb() as theirs:
        # The next session on our server gets the id that a stranger has on the other.
        last_id = ours.connect().thread_id()
        while (stranger := theirs.connect()).thread_id() <= last_id:
            pass
        while last_id + 1 < stranger.thread_id():
            last_id = ours.connect().thread_id()
        ports = chain([ours.port], [theirs.port] * 3, repeat(ours.port))
        sent = []
        with Relay(lambda: next(ports), sent.append) as balancer:
            url = f"mysql://root@127.0.0.1:{balancer.port}"
            with stopped_afterwards(partial(extract, tmp_path), url, STALLED["mysql"]):
                wait_until(lambda: any(b"sleep" in data for data in sent), "the query")
            wait_until(lambda: any(b"KILL %d" % stranger.thread_id() in data for data in sent), "the kill", 30)
        assert stranger.query("SELECT 1") == 1


def test_a_standbys_conflict_with_recovery_may_be_retried(tmp_path):
    with Postgres() as primary:
        written = Database("postgresql", "", primary.connect)
        written.run("CREATE TABLE t AS SELECT 1 AS n")
        with Standby(primary) as standby, ThreadPoolExecutor() as pool:
            replica = Database("postgresql", standby.url("postgres"), standby.connect)
            reading = pool.submit(extract, tmp_path, replica.url, "SELECT pg_sleep(60) FROM t")
            wait_until(lambda: is_running(replica), "the query")
            written.run("TRUNCATE t")
            with pytest.raises(ConnectionLost, match=r"40001.*retries"):
                reading.result()


def test_a_lock_that_is_not_granted_may_be_retried(read, postgres, mysql):
    for database, lock, option in (
        (postgres, "BEGIN; LOCK t", "options=-c%20lock_timeout%3D1"),
        (mysql, "LOCK TABLES t WRITE", "init_command=SET%20lock_wait_timeout%3D0"),
    ):
        database.run("CREATE TABLE t (i INT)")
        with closing(database.connect()) as holder:
            holder.cursor().execute(lock)
            with pytest.raises(ConnectionLost, match="lock"):
                read(f"{database.url}?{option}", "SELECT * FROM t")
