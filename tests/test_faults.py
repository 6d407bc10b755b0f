"""The short form of `make faults`, and rivals for one request id."""

import random
from contextlib import ExitStack

import pytest

from benchmarks.fault_rig import PLAN, TENANT, Rig, Source
from benchmarks.faults import CUT, KILL, STOP, Campaign
from tests.support.s3 import Minio


@pytest.fixture(scope="module")
def source(postgres_server):
    with Source(postgres_server) as source:
        yield source


@pytest.mark.slow
@pytest.mark.parametrize(("store", "faults"), [("local", {KILL: 2, CUT: 1}), ("s3", {KILL: 2, STOP: 1})])
def test_a_disturbed_run_is_whole_or_absent_and_resumes(tmp_path, started, source, store, faults):
    campaign = Campaign(tmp_path, source, started(Minio()) if store == "s3" else None)
    generator = random.Random(store)
    moments = [(fault, at) for fault, count in faults.items() for at in campaign.moments(fault, count, generator)]
    outcomes = [campaign.trial(fault, moment)[-1] for fault, moment in moments]
    assert any(outcome.startswith("absent") for outcome in outcomes)


@pytest.mark.slow
def test_of_eight_processes_that_start_one_id_exactly_one_runs_it(tmp_path, source):
    rig, source.asked = Rig(tmp_path, source, {}), []
    with ExitStack() as stack:
        rivals = [stack.enter_context(rig.start("contested")) for _ in range(8)]
        errors = [rival.communicate(timeout=300)[1] for rival in rivals]
    assert sorted(rival.returncode for rival in rivals) == [0] + [2] * 7, errors
    assert sum("is being run" in error or "is already published" in error for error in errors) == 7
    assert rig.engine.results(TENANT).page("contested", "totals").total_rows == 500
    # Each sub-query went to the database exactly as often as in a run with no rival.
    contested, source.asked = sorted(source.asked), []
    rig.engine.run("plan", tenant=TENANT)
    assert contested == sorted(source.asked)
    assert set(contested) == set(PLAN["sub_queries"])
