"""Whose request comes next, with workers that only note what they are given."""

import threading
from contextlib import ExitStack, nullcontext
from queue import SimpleQueue

import pytest

from nl2sql_assets import Engine
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.engine.asking import Asking
from nl2sql_assets.engine.plans import Plans
from nl2sql_assets.engine.queue import RequestQueue, Workers
from nl2sql_assets.errors import CombineError, RequestRefused, Stopped, StoreError, TooManyWaiting
from tests.support.asking import ORDERS, write_shop


class Line(Workers):
    def __init__(self, folder, workers, is_shared):
        self.started, self.may_end = SimpleQueue(), threading.Semaphore(0)
        self.failure = CombineError("Held.")
        self.workspace = open_workspace(folder)
        self.queue = RequestQueue(lambda: self.workspace, self, is_shared=is_shared)
        self.queue.size = workers

    def worker(self):
        return nullcontext(self.hold)

    def close_run(self, key):
        pass

    def hold(self, _, record):
        self.started.put(record.request_id)
        self.may_end.acquire(timeout=60)
        raise self.failure

    def asking(self, tenant="acme"):
        project = self.workspace.project
        return Asking(self.workspace, Plans(project), self.queue, project.caller(tenant, untrusted=True))

    def submit(self, *request_ids):
        for request_id in request_ids:
            self.asking(request_id.rstrip("1234")).submit(ORDERS, None, request_id)

    def next_started(self):
        return self.started.get(timeout=60)

    def finish(self):
        self.may_end.release(20)
        self.queue.close()


@pytest.fixture
def line(tmp_path):
    write_shop(tmp_path, "sqlite:///shop.db", {"max_waiting_per_tenant": 3}, storage={"results": {"max_age_days": 0}})
    with ExitStack() as stack:

        def start(workers, is_shared=True):
            made = Line(tmp_path, workers, is_shared)
            stack.callback(made.finish)
            return made

        yield start


@pytest.mark.parametrize("is_shared", [False, True])
def test_tenants_take_turns(line, is_shared):
    one = line(1, is_shared)
    one.submit("acme1")
    order = [one.next_started()]
    one.submit("acme2", "acme3", "globex1", "globex2", "initech1")
    one.may_end.release(20)
    order += [one.next_started() for _ in range(5)]
    assert order == ["acme1", "globex1", "initech1", "acme2", "globex2", "acme3"]


def test_one_tenant_never_holds_every_worker(line):
    three = line(3)
    three.submit("acme1", "acme2", "acme3", "globex1")
    assert {three.next_started() for _ in range(3)} == {"acme1", "acme2", "globex1"}


def test_another_service_takes_the_next_request_of_the_tenant_with_fewest_running(line):
    first = line(1)
    first.submit("acme1", "acme2", "globex1")
    assert (first.next_started(), line(1).next_started()) == ("acme1", "globex1")


def test_what_waits_for_a_service_is_counted_and_left_alone_by_all_else(line, tmp_path):
    idle = line(0)
    idle.submit("acme1", "acme2", "acme3")
    with pytest.raises(TooManyWaiting):
        line(0).submit("acme4")
    own = line(1, is_shared=False)
    own.submit("globex1")
    assert own.next_started() == "globex1"
    with Engine.load(tmp_path) as engine:
        engine.storage.purge()
        for refused in (
            lambda: engine.run(ORDERS, tenant="acme", request_id="acme1"),
            lambda: engine.storage.erase("acme"),
        ):
            with pytest.raises(RequestRefused):
                refused()
        assert engine.cancel("acme1", tenant="acme").state == "cancelled"
        assert engine.status("acme2", tenant="acme").state == "queued"
    assert line(1).next_started() == "acme2"


@pytest.mark.parametrize(("failure", "attempts"), [(CombineError, 1), (Stopped, 3), (StoreError, 3)])
def test_only_a_failure_that_may_pass_is_tried_again_and_twice_at_most(line, failure, attempts):
    one = line(1)
    one.failure = failure("Gone.")
    one.may_end.release(20)
    one.submit("acme1")
    status = one.asking().status("acme1", 60)
    assert (status.state, status.errors[0].code, one.started.qsize()) == ("failed", failure.code, attempts)
    assert len(set(one.workspace.requests.get("acme", "acme1").run_ids)) == attempts


def test_a_cancel_holds_though_the_request_was_about_to_be_tried_again(line):
    one = line(1)
    one.submit("acme1")
    one.next_started()
    one.queue.stop(Stopped("Shut down."))
    one.asking().cancel("acme1", wait_seconds=0)
    one.finish()
    assert one.asking().status("acme1").state == "cancelled"


@pytest.mark.parametrize(("is_shared", "state"), [(False, "failed"), (True, "queued")])
def test_a_queue_that_was_stopped_starts_and_takes_nothing(line, is_shared, state):
    one = line(1, is_shared)
    one.submit("acme1", "acme2")
    one.next_started()
    one.queue.stop(Stopped("Shut down."))
    with pytest.raises(Stopped, match="shutting down"):
        one.submit("acme3")
    one.finish()
    assert one.started.empty()
    assert [one.asking().status(name).state for name in ("acme1", "acme2")] == [state] * 2
