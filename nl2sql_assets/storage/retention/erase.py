"""Erasure: removing all that is kept of one tenant, whatever its age."""

import sqlalchemy as sa

from nl2sql_assets.errors import RequestRefused
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.storage.retention.claims import claimed, running
from nl2sql_assets.storage.retention.inventory import Inventory, discard
from nl2sql_assets.storage.retention.scratch import scratch_entries
from nl2sql_assets.storage.state.tables import OF_A_REQUEST
from nl2sql_assets.storage.workspace import Workspace


def erase_tenant(workspace: Workspace, tenant_id: str) -> int:
    """A request that starts after the first look is left whole; one that started before it stops the erase."""
    check_token(tenant_id, "tenant id")
    inventory, template = Inventory(workspace, "Erasing a tenant"), workspace.artifacts.template
    folder = f"{template.prefix()}{tenant_id}/"
    request_ids = {request.request_id for request in inventory.requests(tenant_id)} | _remembered(workspace, tenant_id)
    writes = inventory.unfinished(folder)
    scratch = [entry for entry in scratch_entries(workspace.scratch) if entry.tenant_id == tenant_id]
    _refuse_if_any(tenant_id, {request_id for tenant, request_id in running(workspace) if tenant == tenant_id})
    with claimed(workspace, tenant_id, request_ids, "erase") as held:
        _refuse_if_any(tenant_id, request_ids - held)
        files = inventory.remove([request for request in inventory.requests(tenant_id) if request.request_id in held])
        # Unlike purge, this also takes what the template cannot have made, such as the files of an earlier one.
        files += inventory.delete(file.key for file in inventory.files(folder) if not template.owner(file.key))
        discard(writes)
        for entry in scratch:
            entry.remove()
        workspace.requests.forget((tenant_id, request_id) for request_id in held)
    # Variables can hold row data.
    workspace.state.wipe_deleted()
    return files + len(writes) + sum(entry.files for entry in scratch)


def _remembered(workspace: Workspace, tenant_id: str) -> set[str]:
    selects = [sa.select(table.c.request_id).where(table.c.tenant_id == tenant_id) for table in OF_A_REQUEST]
    with workspace.state.reading() as connection:
        return set(connection.scalars(sa.union(*selects)))


def _refuse_if_any(tenant_id: str, busy: set[str]) -> None:
    if busy:
        raise RequestRefused(
            f"Tenant '{tenant_id}' was not erased: its request '{min(busy)}' is running, queued or being purged. "
            "Wait for it or stop it, then erase again."
        )
