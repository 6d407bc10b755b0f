"""Worker processes: warm, quiet, and gone with their parent."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from nl2sql_assets.streaming.processes import Pool, WorkerFailed

# With no guard for __main__. The forked, daemonic child is what a Celery worker is.
SCRIPT = """
import multiprocessing, os, sys
from nl2sql_assets.streaming.processes import Pool

pool = Pool(2, 10**9)

def parent_of_worker():
    with pool.worker() as worker:
        worker.call("builtins:print", "noise")
        assert worker.call("os:getppid") == os.getpid()

parent_of_worker()
child = multiprocessing.get_context("fork").Process(target=parent_of_worker, daemon=True)
child.start()
child.join()
with pool.worker() as worker:
    print(child.exitcode, worker.pid, os.getpgid(worker.pid) == os.getpgid(0), flush=True)
    worker.call("time:sleep", 600)
"""


@pytest.fixture
def pool():
    pool = Pool(most_idle=1, most_idle_bytes=10**9)
    yield pool
    pool.close()


def test_a_worker_is_used_again_and_only_a_few_stay(pool):
    with pool.worker() as first, pool.worker() as second:
        assert first.call("os:getpid") != second.call("os:getpid")
    with pool.worker() as again:
        assert (again is second, first.is_alive()) == (True, False)


def test_a_worker_stays_in_our_session_so_that_its_priority_counts(pool):
    with pool.worker() as worker:
        assert worker.call("os:getsid", 0) == os.getsid(0)


def test_a_foreign_error_loses_its_words_and_a_dead_worker_is_replaced(pool):
    with pool.worker() as worker:
        with pytest.raises(WorkerFailed, match="ValueError") as raised:
            worker.call("builtins:int", "secret")
        assert "secret" not in str(raised.value)
        with pytest.raises(WorkerFailed, match="status 3"):
            worker.call("os:_exit", 3)
    with pool.worker() as worker:
        assert worker.call("builtins:abs", -1) == 1


def test_a_busy_worker_dies_with_its_parent(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    with subprocess.Popen([sys.executable, tmp_path / "script.py"], stdout=subprocess.PIPE, text=True) as parent:
        try:
            child_status, pid, shares_signals = parent.stdout.readline().split()
            worker = psutil.Process(int(pid))
        finally:
            os.kill(parent.pid, signal.SIGKILL)
    assert (child_status, shares_signals) == ("0", "False")
    for _ in range(100):
        if not psutil.wait_procs([worker], timeout=0.1)[1] or worker.status() == psutil.STATUS_ZOMBIE:
            return
    pytest.fail("The worker is still running.")
