"""How much each tenant stores, against how much it may."""

from nl2sql_assets.errors import QuotaExceeded
from nl2sql_assets.project.config import OTHER_TENANTS
from nl2sql_assets.storage.artifacts.models import Record
from nl2sql_assets.storage.retention.inventory import Inventory
from nl2sql_assets.storage.workspace import Workspace

# The index is imported on use, because it brings in SQLAlchemy and reading results does not.


class Usage(Record):
    """`requests` counts the published ones; `files` and `bytes` include what failed requests left."""

    requests: int = 0
    files: int = 0
    bytes: int = 0
    max_bytes: int | None = None


def usage_by_tenant(workspace: Workspace) -> dict[str, Usage]:
    from nl2sql_assets.storage.retention.index import survey

    project = workspace.project
    tenants = {*workspace.tenant_ids(), *project.config.tenants} - {OTHER_TENANTS}
    usage = {name: Usage(max_bytes=project.tenant(name).max_bytes) for name in tenants}
    for request in survey(workspace, Inventory(workspace, "Measuring usage")):
        total = usage.setdefault(request.tenant_id, Usage())
        total.requests += request.manifest is not None
        total.files += len(request.files)
        total.bytes += request.bytes
    return dict(sorted(usage.items()))


def check_quota(workspace: Workspace, tenant_id: str) -> None:
    from nl2sql_assets.storage.retention.index import survey, trusted_total

    limit = workspace.project.tenant(tenant_id).max_bytes
    if limit is None:
        return
    total = trusted_total(workspace, tenant_id)
    if total and total.bytes < limit:
        return
    # Files may have been deleted by hand, so only the store itself can refuse a run.
    used = sum(request.bytes for request in survey(workspace, Inventory(workspace, "A quota"), tenant_id))
    if used >= limit:
        raise QuotaExceeded(
            f"Tenant '{tenant_id}' stores {used} bytes, and its quota is {limit}. "
            f"Raise tenants.{workspace.project.entry_of(tenant_id)}.max_bytes, "
            "or lower its max_age_days and run 'nl2sql-assets storage purge'."
        )
