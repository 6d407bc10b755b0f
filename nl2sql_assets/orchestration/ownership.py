"""Telling our ops from a user's, in a Dagster instance that stores the runs of both."""

from functools import lru_cache
from typing import NamedTuple

import dagster as dg

from nl2sql_assets.orchestration.names import PLAN_TAG, PURGE, PURGE_OP


class Ops(NamedTuple):
    """The names of a job's ops."""

    ours: frozenset[str]
    theirs: frozenset[str]

    def has_step_of_ours(self, step_key: str) -> bool:
        return step_key.partition("[")[0] in self.ours


_UNKNOWN = Ops(frozenset(), frozenset())


class Ownership:
    """Names prove nothing, as a user's asset `a/b` has an op `a__b` too. The tags in the run's stored job do."""

    def __init__(self, instance: dg.DagsterInstance) -> None:
        self._instance = instance
        self._in_snapshot = lru_cache(maxsize=256)(self._read_snapshot)
        self.ops_by_run_id = lru_cache(maxsize=256)(self._read_run)

    def ops_of(self, run: dg.DagsterRun) -> Ops:
        return self._in_snapshot(run.job_snapshot_id)

    def _read_run(self, run_id: str) -> Ops:
        run = self._instance.get_run_by_id(run_id)
        return _UNKNOWN if run is None else self.ops_of(run)

    def _read_snapshot(self, snapshot_id: str | None) -> Ops:
        if snapshot_id is None or not self._instance.has_job_snapshot(snapshot_id):
            return _UNKNOWN
        job = self._instance.get_job_snapshot(snapshot_id)
        ops = job.node_defs_snapshot.op_def_snaps
        ours = frozenset(op.name for op in ops if PLAN_TAG in op.tags or (job.name, op.name) == (PURGE, PURGE_OP))
        return Ops(ours, frozenset(op.name for op in ops) - ours)
