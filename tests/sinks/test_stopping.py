import threading
from contextlib import closing

import pytest

from nl2sql_assets.errors import LimitExceeded
from nl2sql_assets.streaming.stopping import Stop, stoppable
from tests.support.api import records
from tests.support.servers import wait_until

WAITING = {
    "postgresql": "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'",
    "mysql": "SELECT 1 FROM information_schema.processlist WHERE db = database() AND info RLIKE '^(INSERT|ALTER)'",
}


def test_a_stop_between_batches_writes_no_more(database, write):
    stop = Stop()
    sink, sinks = write.attempt(database)
    with stoppable(stop), sinks:
        sinks.write(sink, write.as_batch(records(1)))
        stop.set(LimitExceeded("too long"))
        with pytest.raises(LimitExceeded, match="too long"):
            sinks.write(sink, write.as_batch(records(2)))
    assert database.run("SELECT id FROM t") == [(1,)]


@pytest.mark.parametrize("page", [[{"id": 1, "v": "ours"}], [{"id": 2, "new": 1}]], ids=["row", "table"])
def test_a_stop_ends_the_wait_for_a_lock(database, write, page):
    write(database, [{"id": 1, "v": "first"}], mode="upsert", key="id")
    stop = Stop()

    def stop_once_it_waits():
        if database.kind in WAITING:
            wait_until(lambda: database.run(WAITING[database.kind]), "the sink to wait")
        stop.set(LimitExceeded("too long"))

    with closing(database.connect()) as holder:
        holder.cursor().execute("BEGIN")
        holder.cursor().execute("UPDATE t SET v = 'theirs'")
        threading.Timer(0.2, stop_once_it_waits).start()
        with stoppable(stop), pytest.raises(LimitExceeded, match="too long"):
            write(database, page, mode="upsert", key="id")
        if database.kind in WAITING:
            wait_until(lambda: not database.run(WAITING[database.kind]), "the server to drop the statement", seconds=10)
        holder.cursor().execute("COMMIT")
    assert database.run("SELECT * FROM t") == [(1, "theirs", "acme", "r1", "n")]
