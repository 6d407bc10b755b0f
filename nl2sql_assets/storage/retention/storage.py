"""`engine.storage`: what an operator does to the store as a whole."""

from nl2sql_assets.storage.retention.quota import Usage, usage_by_tenant
from nl2sql_assets.storage.workspace import Workspace


class Storage:
    # Purge and erase are imported on use, because they bring in SQLAlchemy and reading results does not.

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace

    def purge(self, *, dry_run: bool = False) -> int:
        """Remove what has outlived its max_age_days, and return how many files went, or would."""
        from nl2sql_assets.storage.retention.purge import Purge

        return Purge(self._workspace, dry_run=dry_run).run()

    def usage(self) -> dict[str, Usage]:
        """What each tenant stores: the configured ones, and any other that still has files."""
        return usage_by_tenant(self._workspace)

    def erase(self, tenant_id: str) -> int:
        """Remove the tenant's files, scratch files and state, and return how many files went."""
        from nl2sql_assets.storage.retention.erase import erase_tenant

        return erase_tenant(self._workspace, tenant_id)
