"""This project's runs in Dagster's history: closing those whose process died, and deleting old ones."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from contextlib import suppress
from datetime import datetime

import dagster as dg

from nl2sql_assets.orchestration.defs.names import HOLDER_TAG, PARTITION_TAG, REQUEST_TAG
from nl2sql_assets.orchestration.defs.ownership import Ownership
from nl2sql_assets.orchestration.defs.storage import home_of, storage_errors
from nl2sql_assets.orchestration.versions import is_tested
from nl2sql_assets.storage.state.requests import RunKey, claim_name
from nl2sql_assets.storage.workspace import Workspace

_UNDER_WAY = [dg.DagsterRunStatus.NOT_STARTED, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]
_ENDED = [dg.DagsterRunStatus.SUCCESS, dg.DagsterRunStatus.FAILURE, dg.DagsterRunStatus.CANCELED]
_RUNS_AT_ONCE = 500
# A run from the UI gives up its claim just before Dagster records its end.
_ENDING_SECONDS = 30


class RunHistory:
    def __init__(self, workspace: Workspace, instance: dg.DagsterInstance) -> None:
        self._workspace = workspace
        self._instance = instance
        self._ownership = Ownership(instance, workspace.project)

    def purge(self, older_than: datetime) -> int:
        """A run that also has ops of other definitions is theirs to delete."""
        return self._delete(dg.RunsFilter(statuses=_ENDED, updated_before=older_than), mixed_too=False)

    def erase(self, tenant_id: str) -> int:
        """Any run with an op of ours, since it holds the tenant's plan and parameters."""
        return self._delete(dg.RunsFilter(statuses=_ENDED, tags={PARTITION_TAG: tenant_id}), mixed_too=True)

    def note_purged(self, run_ids: Collection[str]) -> None:
        """These runs stay in the history, but their partitions no longer count as materialized."""
        with storage_errors(self._workspace.project):
            self._unmaterialize(run_ids)

    def note_purged_elsewhere(self) -> None:
        """A purge from the command line, or by the service, does not know of a deployment's own instance."""
        ended = [run.run_id for run in self._runs(dg.RunsFilter(statuses=_ENDED)) if self._ownership.ops_of(run).ours]
        self.note_purged(set(ended) - self._workspace.requests.all_run_ids())

    def end_requests_of_ended_runs(self) -> None:
        """A run that ends between two steps has no process left that could say so."""
        for key in self._workspace.requests.between_steps():
            run = self._instance.get_run_by_id(key.run_id)
            if run is not None and run.is_finished:
                self._workspace.requests.end_between_steps(key)

    def close_dead_runs(self) -> None:
        """A killed process cannot mark its run as failed, and the run would keep a place in the queue for ever."""
        for run in self._instance.get_runs(dg.RunsFilter(statuses=_UNDER_WAY)):
            if run.tags.get(HOLDER_TAG) == run.run_id and self._ownership.ops_of(run).ours and self._is_abandoned(run):
                self.close(run.run_id)

    def close(self, run_id: str) -> None:
        run = self._instance.get_run_by_id(run_id)
        if run is not None and not run.is_finished:
            message = "The process that ran this request is gone. Unless it was published, resume the request."
            self._instance.report_run_failed(run, message)

    def _is_abandoned(self, run: dg.DagsterRun) -> bool:
        key = RunKey(run.tags[PARTITION_TAG], run.tags[REQUEST_TAG], run.run_id)
        # A run of several plans has a request for each, whose ids start alike.
        claims = claim_name(key.tenant_id, key.request_id)
        leases = self._workspace.leases
        if any(leases.holder(name) == run.run_id for name in leases.liveness(claims)):
            return False
        ended_at = self._workspace.requests.last_end_of_run(key)
        return ended_at is None or time.time() - ended_at > _ENDING_SECONDS

    def _delete(self, runs: dg.RunsFilter, *, mixed_too: bool) -> int:
        with storage_errors(self._workspace.project):
            self.close_dead_runs()
            going = []
            for run in self._runs(runs):
                ops = self._ownership.ops_of(run)
                if ops.ours and (mixed_too or not ops.theirs):
                    going.append(run.run_id)
            self._unmaterialize(going)
            for run_id in going:
                # The events first: those of a run whose record is gone could not be found again.
                self._instance.event_log_storage.delete_events(run_id)
                # 0.1.0 kept a database for each run, which the stock storage in our home does not know of.
                for suffix in ("", "-wal", "-shm"):
                    (home_of(self._workspace.project) / f"history/runs/{run_id}.db{suffix}").unlink(missing_ok=True)
                self._instance.delete_run(run_id)
            # Our own SQLite storage then leaves nothing in its write-ahead logs.
            getattr(self._instance, "settle", lambda: None)()
        return len(going)

    def _unmaterialize(self, run_ids: Collection[str]) -> None:
        """Dagster+ can wipe a partition. Open-source storages cannot, so on tested versions we edit their tables."""
        if is_tested() and hasattr(self._instance.event_log_storage, "index_transaction"):
            from nl2sql_assets.orchestration.embedded.asset_status import unmaterialize

            unmaterialize(self._instance, self._ownership, run_ids)
            return
        for key, tenants in self._partitions_last_made_by(run_ids).items():
            with suppress(NotImplementedError):
                self._instance.wipe_asset_partitions(key, tenants)

    def _partitions_last_made_by(self, run_ids: Collection[str]) -> dict[dg.AssetKey, list[str]]:
        made = {
            (entry.asset_materialization.asset_key, entry.asset_materialization.partition or "")
            for run_id in run_ids
            for entry in self._instance.all_logs(run_id, dg.DagsterEventType.ASSET_MATERIALIZATION)
            if entry.asset_materialization
            and self._ownership.ops_by_run_id(run_id).has_step_of_ours(entry.step_key or "")
        }
        partitions = defaultdict(list)
        for key, tenant_id in made:
            latest = self._instance.fetch_materializations(dg.AssetRecordsFilter(key, [tenant_id]), 1).records
            if latest and latest[0].run_id in run_ids:
                partitions[key].append(tenant_id)
        return partitions

    def _runs(self, runs: dg.RunsFilter) -> Iterator[dg.DagsterRun]:
        cursor = None
        while page := self._instance.get_runs(runs, cursor, _RUNS_AT_ONCE):
            yield from page
            cursor = page[-1].run_id
