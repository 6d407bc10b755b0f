"""Erasure: removing all that is kept of one tenant, whatever its age."""

import sqlalchemy as sa

from nl2sql_assets.errors import RequestRefused
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.storage.retention.claims import Running, claimed, running, standstill
from nl2sql_assets.storage.retention.inventory import Inventory, StoredRequest, discard_writes
from nl2sql_assets.storage.retention.scratch import ScratchEntry, scratch_entries
from nl2sql_assets.storage.state.database import DiskFull
from nl2sql_assets.storage.state.store_index import StoreIndex
from nl2sql_assets.storage.state.tables import OF_A_REQUEST
from nl2sql_assets.storage.state.tenants import forget_tenant
from nl2sql_assets.storage.state.watermarks import Watermarks
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.protocol import UnfinishedWrite


def erase_request(workspace: Workspace, tenant_id: str, request_id: str) -> None:
    inventory = Inventory(workspace, "Removing a request")
    with claimed(workspace, tenant_id, [request_id], "erase") as held:
        if not held:
            raise RequestRefused(f"Request '{request_id}' has not ended. Wait for it or cancel it, then remove it.")
        inventory.remove(inventory.requests(tenant_id, request_id))
        workspace.requests.forget([(tenant_id, request_id)])
        StoreIndex(workspace.state).put(tenant_id, request_id, None)


class Erase:
    """A request that starts after the first look is left whole; one that started before it stops the erase."""

    def __init__(self, workspace: Workspace, tenant_id: str) -> None:
        self._workspace = workspace
        self._tenant_id = check_token(tenant_id, "tenant id")
        self._inventory = Inventory(workspace, "Erasing a tenant")
        self._folder = f"{workspace.artifacts.template.prefix()}{tenant_id}/"
        self._files = 0

    def run(self) -> int:
        try:
            self._erase()
        except DiskFull:
            self._make_room()
            self._erase()
        return self._files

    def _erase(self) -> None:
        workspace, tenant_id = self._workspace, self._tenant_id
        request_ids = {request.request_id for request in self._stored()} | self._remembered()
        writes, scratch = self._inventory.unfinished(self._folder), scratch_entries(workspace.scratch)
        self._refuse_if_running(running(workspace))
        with claimed(workspace, tenant_id, request_ids, "erase") as held:
            self._refuse_if_any(request_ids - held)
            self._remove([request for request in self._stored() if request.request_id in held], writes, scratch)
            workspace.requests.forget((tenant_id, request_id) for request_id in held)
            StoreIndex(workspace.state).drop(tenant_id)
            forget_tenant(workspace.state, tenant_id)
            Watermarks(workspace.state, tenant_id).erase()
        # Variables and watermarks can hold row data.
        workspace.state.wipe_deleted()

    def _make_room(self) -> None:
        with standstill(self._workspace) as busy:
            self._refuse_if_running(busy)
            writes, scratch = self._inventory.unfinished(self._folder), scratch_entries(self._workspace.scratch)
            self._remove(self._stored(), writes, scratch)

    def _remove(self, stored: list[StoredRequest], writes: list[UnfinishedWrite], scratch: list[ScratchEntry]) -> None:
        inventory, template = self._inventory, self._workspace.artifacts.template
        self._files += inventory.remove(stored)
        # Unlike purge, this also takes what the template cannot have made, such as the files of an earlier one.
        strays = [file.key for file in inventory.files(self._folder) if not template.owner(file.key)]
        self._files += inventory.delete(strays)
        discard_writes(writes)
        self._files += len(writes)
        for entry in scratch:
            if entry.tenant_id == self._tenant_id:
                entry.remove()
                self._files += entry.files

    def _stored(self) -> list[StoredRequest]:
        return self._inventory.requests(self._tenant_id)

    def _remembered(self) -> set[str]:
        selects = [sa.select(table.c.request_id).filter_by(tenant_id=self._tenant_id) for table in OF_A_REQUEST]
        with self._workspace.state.reading() as connection:
            return set(connection.scalars(sa.union(*selects)))

    def _refuse_if_running(self, busy: Running) -> None:
        self._refuse_if_any({request_id for tenant_id, request_id in busy if tenant_id == self._tenant_id})

    def _refuse_if_any(self, request_ids: set[str]) -> None:
        if request_ids:
            raise RequestRefused(
                f"Tenant '{self._tenant_id}' was not erased: its request '{min(request_ids)}' is running, queued or "
                "being purged. Wait for it or stop it, then erase again."
            )
