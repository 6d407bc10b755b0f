"""Whose request comes next, with workers that only note what they are given."""

import threading
from contextlib import nullcontext
from queue import SimpleQueue

import pytest

from nl2sql_assets.engine import open_workspace
from nl2sql_assets.engine.asking import Asking
from nl2sql_assets.engine.plans import Plans
from nl2sql_assets.engine.queue import RequestQueue
from nl2sql_assets.errors import Stopped
from tests.support.asking import ORDERS, write_shop


class Line:
    def __init__(self, folder, workers):
        self.started, self.may_end = SimpleQueue(), threading.Semaphore(0)
        self.queue = RequestQueue(lambda: nullcontext(self.hold), workers)
        self.workspace = open_workspace(write_shop(folder, "sqlite:///shop.db"))

    def asking(self, tenant):
        project = self.workspace.project
        return Asking(self.workspace, Plans(project), self.queue, project.caller(tenant, untrusted=True))

    def hold(self, request):
        self.started.put(request.request_id)
        self.may_end.acquire(timeout=60)

    def submit(self, *request_ids):
        for request_id in request_ids:
            self.asking(request_id.rstrip("123")).submit(ORDERS, None, request_id)

    def next_started(self):
        return self.started.get(timeout=60)

    def finish(self):
        self.may_end.release(20)
        self.queue.close()


def test_tenants_take_turns(tmp_path):
    line = Line(tmp_path, workers=1)
    line.submit("acme1")
    order = [line.next_started()]
    line.submit("acme2", "acme3", "globex1", "globex2", "initech1")
    line.finish()
    order += [line.next_started() for _ in range(5)]
    assert order == ["acme1", "globex1", "initech1", "acme2", "globex2", "acme3"]


def test_one_tenant_never_holds_every_worker(tmp_path):
    line = Line(tmp_path, workers=3)
    line.submit("acme1", "acme2", "acme3", "globex1")
    assert {line.next_started() for _ in range(3)} == {"acme1", "acme2", "globex1"}
    line.finish()


def test_what_waits_is_still_run_when_runs_are_turned_off(tmp_path):
    line = Line(tmp_path, workers=1)
    line.submit("acme1", "acme2")
    line.queue.resize(0)
    line.finish()
    assert [line.next_started(), line.next_started()] == ["acme1", "acme2"]


def test_a_queue_that_was_stopped_starts_and_takes_nothing(tmp_path):
    line = Line(tmp_path, workers=1)
    line.submit("acme1", "acme2")
    line.next_started()
    line.queue.stop_all(Stopped("Shut down."))
    with pytest.raises(Stopped, match="shutting down"):
        line.submit("acme3")
    line.finish()
    assert line.started.empty()
    assert line.asking("acme").status("acme2").errors[0].message == "Shut down."
