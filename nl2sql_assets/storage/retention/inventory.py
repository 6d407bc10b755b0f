"""A store's files, grouped by the request that they belong to."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import cast

from nl2sql_assets.errors import ConfigError, RequestRefused
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.guard import store_errors
from nl2sql_assets.stores.protocol import LISTING_METHODS, ListableStore, StoredFile, UnfinishedWrite, lacking


@dataclass
class StoredRequest:
    tenant_id: str
    request_id: str
    manifest: StoredFile | None = None
    files: list[StoredFile] = field(default_factory=list)
    """All of them, the manifest included."""

    @property
    def written_at(self) -> datetime:
        return max(file.modified for file in self.files)

    @property
    def bytes(self) -> int:
        return sum(file.size for file in self.files)


def can_list(workspace: Workspace) -> bool:
    return not lacking(workspace.results, LISTING_METHODS)


class Inventory:
    def __init__(self, workspace: Workspace, purpose: str) -> None:
        """`purpose` names what is refused if the store has only the four required methods."""
        if not can_list(workspace):
            raise ConfigError(
                f"{purpose} needs a store with list(prefix) and delete(key). "
                f"Add them to {type(workspace.results).__name__}, or use the local or s3 store."
            )
        self._store = cast(ListableStore, workspace.results)
        self._template = workspace.artifacts.template

    def files(self, prefix: str) -> Iterator[StoredFile]:
        with store_errors("list the stored files"):
            for key, size, modified in self._store.list(prefix):
                yield StoredFile(key, size, modified.astimezone(UTC))

    def requests(self, tenant_id: str | None = None, request_id: str | None = None) -> list[StoredRequest]:
        return self.by_request(self.files(self._template.prefix(tenant_id, request_id)), tenant_id, request_id)

    def by_request(
        self, files: Iterable[StoredFile], tenant_id: str | None, request_id: str | None
    ) -> list[StoredRequest]:
        """Files of others, and those that the template cannot have made, are left out."""
        found: dict[tuple[str, str], StoredRequest] = {}
        for file in files:
            owner = self._template.owner(file.key)
            if owner and tenant_id in (None, owner.tenant_id) and request_id in (None, owner.request_id):
                ids = owner.tenant_id, owner.request_id
                request = found.setdefault(ids, StoredRequest(*ids))
                request.files.append(file)
                if owner.is_manifest:
                    request.manifest = file
        return list(found.values())

    def unfinished(self, prefix: str) -> list[UnfinishedWrite]:
        with store_errors("list unfinished writes"):
            return list(self._store.unfinished(prefix)) if hasattr(self._store, "unfinished") else []

    def remove(self, requests: list[StoredRequest]) -> int:
        """Manifests go first, so that an interruption leaves no published request with a file missing."""
        manifests = self.delete(request.manifest.key for request in requests if request.manifest)
        return manifests + self.delete(
            file.key for request in requests for file in request.files if file is not request.manifest
        )

    def delete(self, keys: Iterable[str]) -> int:
        keys = list(keys)
        if hasattr(self._store, "delete_many"):
            with store_errors("delete stored files"):
                self._store.delete_many(keys)
        else:
            for key in keys:
                with store_errors(f"delete {key}"):
                    self._store.delete(key)
        return len(keys)


def discard_writes(writes: Iterable[UnfinishedWrite]) -> None:
    for write in writes:
        with store_errors(f"discard an unfinished write of {write.key}"):
            write.discard()


def discard_request(workspace: Workspace, tenant_id: str, request_id: str) -> None:
    """Remove what an earlier attempt left under this id, if the store can. The caller holds the claim."""
    if not can_list(workspace):
        return
    inventory = Inventory(workspace, "Starting a request afresh")
    earlier = inventory.requests(tenant_id, request_id)
    if any(request.manifest for request in earlier):
        raise RequestRefused(f"Request '{request_id}' of tenant '{tenant_id}' is published. Choose another id.")
    inventory.remove(earlier)
