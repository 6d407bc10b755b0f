"""`engine.storage`: what an operator does to the store as a whole."""

from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Protocol

from nl2sql_assets.storage.retention.quota import Usage, usage_by_tenant
from nl2sql_assets.storage.workspace import Workspace

if TYPE_CHECKING:
    from nl2sql_assets.storage.retention.purge import PurgeReport


class History(Protocol):
    """The orchestrator's record of this project's runs. `purge` and `erase` return how many they deleted."""

    def purge(self, older_than: datetime) -> int: ...

    def erase(self, tenant_id: str) -> int: ...

    def note_purged(self, run_ids: Collection[str]) -> None: ...


class Storage:
    # Purge and erase are imported on use, because they bring in SQLAlchemy and reading results does not.

    def __init__(self, workspace: Workspace, history: History | None = None) -> None:
        self._workspace = workspace
        self._history = history

    def purge(self, *, dry_run: bool = False) -> int:
        """Remove what has outlived its max_age_days or history_days, and return how many files went, or would."""
        return purge(self._workspace, self._history, dry_run=dry_run).files

    def usage(self) -> dict[str, Usage]:
        """What each tenant stores: the configured ones, and any other that still has files."""
        return usage_by_tenant(self._workspace)

    def remove(self, tenant_id: str, request_id: str) -> None:
        """Remove one request that has ended, with its files."""
        from nl2sql_assets.runtime.deliveries import taking_back_purged_rows
        from nl2sql_assets.storage.retention.erase import erase_request

        record = self._workspace.requests.get(tenant_id, request_id)
        with taking_back_purged_rows(self._workspace):
            erase_request(self._workspace, tenant_id, request_id)
        if self._history is not None and record and record.adhoc_plan is None:
            self._history.note_purged(record.run_ids)

    def erase(self, tenant_id: str) -> int:
        """Remove the tenant's files, scratch files, state and runs, and return how many files went."""
        from nl2sql_assets.runtime.deliveries import taking_back_purged_rows
        from nl2sql_assets.storage.retention.erase import Erase

        with taking_back_purged_rows(self._workspace):
            files = Erase(self._workspace, tenant_id).run()
            if self._history is not None:
                self._history.erase(tenant_id)
        return files


def purge(workspace: Workspace, history: History | None, *, dry_run: bool = False) -> "PurgeReport":
    from nl2sql_assets.runtime.deliveries import taking_back_purged_rows
    from nl2sql_assets.storage.retention.purge import Purge

    one_pass = Purge(workspace, history.note_purged if history else lambda run_ids: None, dry_run=dry_run)
    if dry_run:
        return one_pass.run()
    with taking_back_purged_rows(workspace):
        report = one_pass.run()
        days = workspace.project.config.storage.history_days
        if history is not None and days is not None:
            history.purge(datetime.now(UTC) - timedelta(days=days))
    return report
