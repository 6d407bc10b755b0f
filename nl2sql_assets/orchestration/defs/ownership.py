"""Telling a project's ops from others, in a Dagster instance that also stores the runs of a user or another project."""

import hashlib
from collections.abc import Container
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import dagster as dg

from nl2sql_assets.orchestration.defs.names import PLAN_TAG, PROJECT_TAG, PURGE, PURGE_OP
from nl2sql_assets.orchestration.defs.storage import home_of
from nl2sql_assets.project.folder import Project


class Ops(NamedTuple):
    """The names of a job's ops."""

    ours: frozenset[str]
    theirs: frozenset[str]

    def has_step_of_ours(self, step_key: str) -> bool:
        # A key is graph.op[mapping key].
        return step_key.partition("[")[0].rpartition(".")[2] in self.ours


_UNKNOWN = Ops(frozenset(), frozenset())


def project_id(project: Project) -> str:
    """Its name. A project with none is known by where it keeps its results, which all its machines agree on."""
    if project.config.name:
        return project.config.name
    store = project.config.storage.results.model_extra or {}
    place: object = project.storage_path
    if "bucket" in store:
        place = project.environment.resolve([store["bucket"], store.get("prefix")], ("storage", "results"))
    return hashlib.sha256(str(place).encode()).hexdigest()[:16]


class Ownership:
    """Names prove nothing, as a user's asset `a/b` has an op `a__b` too. The tags in the run's stored job do."""

    def __init__(self, instance: dg.DagsterInstance, project: Project | None = None) -> None:
        """With no project, the ops of every project count as ours."""
        self._instance = instance
        self._marks: Container[str | None] | None = None
        if project is not None:
            is_at_home = Path(instance.root_directory).resolve() == home_of(project).resolve()
            # Ops have no mark in a home that their project has to itself, or if an earlier release ran them.
            self._marks = {project_id(project), *([None] if is_at_home else [])}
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
        ours = frozenset(
            op.name
            for op in ops
            if {PLAN_TAG, PROJECT_TAG} & op.tags.keys() or (job.name, op.name) == (PURGE, PURGE_OP)
            if self._marks is None or op.tags.get(PROJECT_TAG) in self._marks
        )
        return Ops(ours, frozenset(op.name for op in ops) - ours)
