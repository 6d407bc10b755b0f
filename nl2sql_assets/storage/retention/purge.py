"""Purge: removing what has outlived its max_age_days."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from functools import cache

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.retention.claims import claimed, running
from nl2sql_assets.storage.retention.inventory import Inventory, StoredRequest, can_list, discard
from nl2sql_assets.storage.retention.scratch import scratch_entries
from nl2sql_assets.storage.retention.settings import max_age_days
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.guard import StoreUnavailable, store_errors

_NEVER = datetime.min.replace(tzinfo=UTC)


class Purge:
    """One pass. Ages are measured from the moment it is made."""

    def __init__(self, workspace: Workspace, *, dry_run: bool) -> None:
        self._workspace = workspace
        self._dry_run = dry_run
        self._now = datetime.now(UTC)
        self._cutoff = cache(self._cutoff_of)

    def run(self) -> int:
        # Scratch goes first: on a full disk it makes room for the state database to record our claims.
        files = self._scratch()
        if can_list(self._workspace) or self._dry_run:
            inventory = Inventory(self._workspace, "A dry run of purge")
            files += self._whole_requests(inventory) + self._unfinished_writes(inventory)
        else:
            files += self._file_by_file()
        if not self._dry_run:
            self._workspace.leases.drop_lapsed()
        return files

    def _whole_requests(self, inventory: Inventory) -> int:
        stored = inventory.requests()
        if self._dry_run:
            busy = running(self._workspace)
            idle = (request for request in stored if (request.tenant_id, request.request_id.lower()) not in busy)
            return sum(len(request.files) for request in idle if self._is_old(request))
        files, failures = 0, []
        for tenant_id, request_ids in self._expired(stored).items():
            try:
                files += self._remove(inventory, tenant_id, request_ids)
            except StoreUnavailable:
                raise
            except StoreError as error:
                # One tenant's undeletable file must not keep the others' data past its time.
                failures.append(error)
        if failures:
            raise failures[0]
        return files

    def _remove(self, inventory: Inventory, tenant_id: str, request_ids: set[str]) -> int:
        with claimed(self._workspace, tenant_id, request_ids, "purge") as held:
            # Look again: a resume may have come and gone between the first look and the claim.
            stored = inventory.requests(tenant_id)
            going = held & self._expired(stored, tenant_id)[tenant_id]
            files = inventory.remove([request for request in stored if request.request_id in going])
            self._workspace.requests.forget((tenant_id, request_id) for request_id in going)
        return files

    def _expired(self, stored: Iterable[StoredRequest], tenant_id: str | None = None) -> dict[str, set[str]]:
        """Request ids by tenant. A request's files give its age; one that left none is as old as its start."""
        written = {
            ids: datetime.fromtimestamp(started, UTC)
            for ids, started in self._workspace.requests.started(tenant_id).items()
        }
        written.update({(request.tenant_id, request.request_id): request.written_at for request in stored})
        expired = defaultdict(set)
        for (tenant, request_id), written_at in written.items():
            if written_at < self._cutoff(tenant):
                expired[tenant].add(request_id)
        return expired

    def _file_by_file(self) -> int:
        cutoff, requests = self._cutoff(None), self._workspace.requests
        if cutoff == _NEVER:
            return 0
        # Such a store cannot be told to spare a file, only to stop short of the oldest that a run may need.
        for tenant_id, request_id in running(self._workspace):
            if record := requests.get(tenant_id, request_id):
                kept = requests.artifacts_of(tenant_id, record.request_id).values()
                oldest = min([record.started_at, *(artifact.extracted_at for artifact in kept)])
                cutoff = min(cutoff, datetime.fromtimestamp(oldest - 1, UTC))
        with store_errors("purge the store"):
            files = self._workspace.results.purge(cutoff)
        for tenant_id, request_ids in self._expired([]).items():
            with claimed(self._workspace, tenant_id, request_ids, "purge") as held:
                going = held & self._expired([], tenant_id)[tenant_id]
                requests.forget((tenant_id, request_id) for request_id in going)
        return files

    # Leftovers need no claim, as no later run uses an earlier one's. It is enough to look for runs after listing them.

    def _unfinished_writes(self, inventory: Inventory) -> int:
        template = self._workspace.artifacts.template
        writes = inventory.unfinished(template.prefix())
        busy = running(self._workspace)
        abandoned = [
            write
            for write in writes
            if (owner := template.owner(write.key))
            and write.modified < self._cutoff(owner.tenant_id)
            and (owner.tenant_id, owner.request_id.lower()) not in busy
        ]
        if not self._dry_run:
            discard(abandoned)
        return len(abandoned)

    def _scratch(self) -> int:
        entries = scratch_entries(self._workspace.scratch)
        busy = running(self._workspace)
        old = [entry for entry in entries if entry.modified < self._cutoff(entry.tenant_id) and not entry.in_use(busy)]
        for entry in () if self._dry_run else old:
            entry.remove()
        return sum(entry.files for entry in old)

    def _is_old(self, request: StoredRequest) -> bool:
        return request.written_at < self._cutoff(request.tenant_id)

    def _cutoff_of(self, tenant_id: str | None) -> datetime:
        age = max_age_days(self._workspace, tenant_id)
        return _NEVER if age is None else self._now - timedelta(days=age)
