"""Purge: removing what has outlived its max_age_days."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import cache, partial

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.retention.claims import Running, claimed, running, standstill
from nl2sql_assets.storage.retention.index import survey
from nl2sql_assets.storage.retention.inventory import Inventory, StoredRequest, can_list, discard_writes
from nl2sql_assets.storage.retention.scratch import scratch_entries
from nl2sql_assets.storage.retention.settings import max_age_days
from nl2sql_assets.storage.state.database import DiskFull
from nl2sql_assets.storage.state.store_index import StoreIndex
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.guard import StoreUnavailable, store_errors

_NEVER = datetime.min.replace(tzinfo=UTC)


@dataclass
class PurgeReport:
    files: int = 0
    # By tenant and request id.
    bytes_by_request: dict[tuple[str, str], int] = field(default_factory=dict)


class Purge:
    """One pass. Ages are measured from the moment it is made."""

    def __init__(self, workspace: Workspace, on_purged: Callable[[list[str]], object], *, dry_run: bool) -> None:
        """`on_purged` is told the runs of the requests whose files have gone."""
        self._on_purged = on_purged
        self._workspace = workspace
        self._dry_run = dry_run
        self._now = datetime.now(UTC)
        self._cutoff = cache(self._cutoff_of)
        self._report = PurgeReport()

    def run(self) -> PurgeReport:
        if self._dry_run:
            self._without_claims(Inventory(self._workspace, "A dry run of purge"), partial(running, self._workspace))
            return self._report
        try:
            self._purge()
        except DiskFull:
            self._make_room()
            self._purge()
        return self._report

    def _purge(self) -> None:
        now_running = partial(running, self._workspace)
        self._scratch(now_running)
        if can_list(self._workspace):
            inventory = Inventory(self._workspace, "Purge")
            self._whole_requests(inventory)
            self._unfinished_writes(inventory, now_running)
        else:
            self._file_by_file()
        self._workspace.leases.drop_lapsed()

    def _make_room(self) -> None:
        with standstill(self._workspace) as busy:
            if can_list(self._workspace):
                self._without_claims(Inventory(self._workspace, "Purge"), lambda: busy)
                return
            self._scratch(lambda: busy)
            if not busy:
                self._files_older_than(self._cutoff(None))

    def _without_claims(self, inventory: Inventory, now_running: Callable[[], Running]) -> None:
        """The files alone. Only for a dry run, or while no request can start."""
        self._scratch(now_running)
        self._unfinished_writes(inventory, now_running)
        stored = inventory.requests()
        busy = now_running()
        old = [each for each in stored if self._may_go(each.tenant_id, each.request_id, each.written_at, busy)]
        self._remove_files(inventory, old)

    def _whole_requests(self, inventory: Inventory) -> None:
        failures = []
        for tenant_id, request_ids in self._expired(survey(self._workspace, inventory)).items():
            try:
                self._remove(inventory, tenant_id, request_ids)
            except (StoreUnavailable, DiskFull):
                raise
            except StoreError as error:
                # One tenant's undeletable file must not keep the others' data past its time.
                failures.append(error)
        if failures:
            raise failures[0]

    def _remove(self, inventory: Inventory, tenant_id: str, request_ids: set[str]) -> None:
        with claimed(self._workspace, tenant_id, request_ids, "purge") as held:
            # Look again: a resume may have come and gone between the first look and the claim.
            stored = inventory.requests(tenant_id)
            going = held & self._expired(stored, tenant_id)[tenant_id]
            self._remove_files(inventory, [request for request in stored if request.request_id in going])
            StoreIndex(self._workspace.state).remove(tenant_id, going)
            self._forget(tenant_id, going)

    def _remove_files(self, inventory: Inventory, requests: list[StoredRequest]) -> None:
        if not self._dry_run:
            inventory.remove(requests)
        for request in requests:
            self._report.files += len(request.files)
            self._report.bytes_by_request[request.tenant_id, request.request_id] = request.bytes

    def _forget(self, tenant_id: str, request_ids: set[str]) -> None:
        # In this order, so that the next purge tells again if this one is interrupted.
        self._on_purged(self._workspace.requests.run_ids(tenant_id, request_ids))
        self._workspace.requests.forget((tenant_id, request_id) for request_id in request_ids)

    def _expired(self, stored: Iterable[StoredRequest], tenant_id: str | None = None) -> dict[str, set[str]]:
        """Request ids by tenant. A request's files give its age; one that left none is as old as its start."""
        started = self._workspace.requests.started(tenant_id)
        written = {ids: datetime.fromtimestamp(started_at, UTC) for ids, started_at in started.items()}
        for request in stored:
            written[request.tenant_id, request.request_id] = request.written_at
        expired = defaultdict(set)
        for (tenant, request_id), written_at in written.items():
            if written_at < self._cutoff(tenant):
                expired[tenant].add(request_id)
        return expired

    def _file_by_file(self) -> None:
        cutoff, requests = self._cutoff(None), self._workspace.requests
        if cutoff == _NEVER:
            return
        # Such a store cannot be told to spare a file, only to stop short of the oldest that a run may need.
        for tenant_id, request_id in running(self._workspace):
            if record := requests.get(tenant_id, request_id):
                kept = requests.artifacts_of(tenant_id, record.request_id).values()
                oldest = min([record.started_at, *(artifact.extracted_at for artifact in kept)])
                cutoff = min(cutoff, datetime.fromtimestamp(oldest - 1, UTC))
        self._files_older_than(cutoff)
        for tenant_id, request_ids in self._expired([]).items():
            with claimed(self._workspace, tenant_id, request_ids, "purge") as held:
                self._forget(tenant_id, held & self._expired([], tenant_id)[tenant_id])

    def _files_older_than(self, cutoff: datetime) -> None:
        if cutoff != _NEVER:
            with store_errors("purge the store"):
                self._report.files += self._workspace.results.purge(cutoff)

    def _unfinished_writes(self, inventory: Inventory, now_running: Callable[[], Running]) -> None:
        """Like scratch files, these need no claim: no run uses an earlier one's, and we look for runs after them."""
        template = self._workspace.artifacts.template
        writes = inventory.unfinished(template.prefix())
        busy = now_running()
        for write in writes:
            owner = template.owner(write.key)
            if owner and self._may_go(owner.tenant_id, owner.request_id, write.modified, busy):
                if not self._dry_run:
                    discard_writes([write])
                self._report.files += 1

    def _scratch(self, now_running: Callable[[], Running]) -> None:
        entries = scratch_entries(self._workspace.scratch)
        busy = now_running()
        for entry in entries:
            if entry.modified < self._cutoff(entry.tenant_id) and not entry.in_use(busy):
                if not self._dry_run:
                    entry.remove()
                self._report.files += entry.files

    def _may_go(self, tenant_id: str, request_id: str, written_at: datetime, busy: Running) -> bool:
        return written_at < self._cutoff(tenant_id) and (tenant_id, request_id.lower()) not in busy

    def _cutoff_of(self, tenant_id: str | None) -> datetime:
        age = max_age_days(self._workspace, tenant_id)
        return _NEVER if age is None else self._now - timedelta(days=age)
