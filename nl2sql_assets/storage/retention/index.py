"""When the index may answer for the store, and keeping it true.

Others write to the store too, and people delete from it, so the store is walked now and then: a survey. The index
only saves time. Whenever the state database fails, the answer comes from the store.
"""

import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from nl2sql_assets.errors import ConfigError, StoreError
from nl2sql_assets.storage.retention.inventory import Inventory, StoredRequest, can_list
from nl2sql_assets.storage.state.store_index import Entry, StoreIndex, Total
from nl2sql_assets.storage.workspace import Workspace

# Fewer than this are so quick to walk that each listing and quota check does.
FEW_REQUESTS = 100
# A survey is trusted for this long for each request, so surveys take the same small share of the time at any size.
TRUSTED_SECONDS_PER_REQUEST = 0.01
# A machine that only reads results may have neither the state database nor the variables in its URL.
_NO_INDEX = (StoreError, ConfigError)


def note_request(workspace: Workspace, tenant_id: str, request_id: str) -> None:
    """Index the files of a run that has ended, published or not. If that fails, the next survey finds them."""
    with suppress(*_NO_INDEX):
        if can_list(workspace):
            found = _own_files(workspace, tenant_id, request_id)
            StoreIndex(workspace.state).put(tenant_id, request_id, _entry(found[0]) if found else None)


def survey(workspace: Workspace, inventory: Inventory, tenant_id: str | None = None) -> list[StoredRequest]:
    """Walk one tenant's requests, or everyone's, and correct the index by them."""
    started_at = time.time()
    try:
        index = StoreIndex(workspace.state)
        before = index.entries(tenant_id)
    except _NO_INDEX:
        return inventory.requests(tenant_id)
    stored = inventory.requests(tenant_id)
    found: dict[str, dict[str, Entry]] = defaultdict(dict)
    for request in stored:
        found[request.tenant_id][request.request_id] = _entry(request)
    with suppress(StoreError):
        for tenant in {*before, *found}:
            if before[tenant] != found[tenant] or len(found[tenant]) >= FEW_REQUESTS:
                index.record_survey(tenant, before[tenant], found[tenant], started_at)
    return stored


def trusted_total(workspace: Workspace, tenant_id: str) -> Total | None:
    """None if it is time for a survey."""
    try:
        total = StoreIndex(workspace.state).total(tenant_id)
    except _NO_INDEX:
        return None
    if total is None or total.requests < FEW_REQUESTS:
        return None
    # Another machine's clock may be ahead of ours.
    age = abs(time.time() - total.surveyed_at)
    return total if age < total.requests * TRUSTED_SECONDS_PER_REQUEST else None


def newest_published(workspace: Workspace, tenant_id: str, offset: int, page_size: int | None) -> Iterator[Entry]:
    """All from `offset` on. A caller that wants only about `page_size` of them may be served from the index."""
    inventory = Inventory(workspace, "Listing requests")
    total = trusted_total(workspace, tenant_id)
    if total and page_size is not None and page_size < total.requests:
        offsets = range(offset, total.requests, max(page_size, 1))
        return _from_index(StoreIndex(workspace.state), tenant_id, offsets)
    published = [_entry(request) for request in survey(workspace, inventory, tenant_id) if request.manifest]
    published.sort(key=lambda entry: (entry.published_at, entry.request_id), reverse=True)
    return iter(published[offset:])


def _from_index(index: StoreIndex, tenant_id: str, offsets: range) -> Iterator[Entry]:
    for offset in offsets:
        page = index.published(tenant_id, offset, offsets.step)
        if not page:
            return
        yield from page


def _entry(request: StoredRequest) -> Entry:
    published_at = request.manifest.modified.timestamp() if request.manifest else None
    return Entry(request.request_id, request.bytes, request.written_at.timestamp(), published_at)


def _own_files(workspace: Workspace, tenant_id: str, request_id: str) -> list[StoredRequest]:
    inventory, template = Inventory(workspace, "Indexing a request"), workspace.artifacts.template
    if template.prefix(tenant_id, request_id) != template.prefix(tenant_id):
        return inventory.requests(tenant_id, request_id)
    # The request has no prefix of its own under this template, so we ask for each key that we know of.
    finished = workspace.requests.artifacts_of(tenant_id, request_id).values()
    keys = {record.reference["artifact"]["uri"] for record in finished}
    if manifest := workspace.artifacts.read_manifest(tenant_id, request_id):
        keys.add(template.manifest_key(tenant_id, request_id))
        keys.update(template.result_key(tenant_id, request_id, result.node_id) for result in manifest.results)
        keys.update(artifact.uri for artifact in manifest.sub_queries)
    files = (file for key in keys for file in inventory.files(key) if file.key == key)
    return inventory.by_request(files, tenant_id, request_id)
