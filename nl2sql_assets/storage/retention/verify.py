"""Checking a request's stored files against its manifest."""

import hashlib

from nl2sql_assets.errors import ResultNotFound, StoreError
from nl2sql_assets.project.ids import is_token
from nl2sql_assets.storage.artifacts.files import StoredFiles
from nl2sql_assets.storage.artifacts.models import Record, ResultSummary, SubQuerySummary
from nl2sql_assets.storage.artifacts.template import RESULT_PREFIX, KeyOwner
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.guard import StoreUnavailable


class FileCheck(Record):
    key: str
    ok: bool
    problem: str | None = None


def verify_request(workspace: Workspace, tenant_id: str, request_id: str) -> list[FileCheck]:
    """One check per result and sub-query artifact. A store that is down, or a damaged manifest, is an error."""
    manifest = workspace.reader(tenant_id).manifest(request_id)
    template, files = workspace.artifacts.template, workspace.artifacts.files

    def check(key: str | None, entry: ResultSummary | SubQuerySummary, name: str) -> FileCheck:
        if key is None:
            problem = f"its entry for {name!r:.140} names a file outside this request"
            return FileCheck(key=template.manifest_key(tenant_id, request_id), ok=False, problem=problem)
        found = _problem(files, key, entry)
        return FileCheck(key=key, ok=found is None, problem=found)

    checks = []
    for result in manifest.results:
        plain = is_token(RESULT_PREFIX + result.node_id)
        key = template.result_key(tenant_id, request_id, result.node_id) if plain else None
        checks.append(check(key, result, result.node_id))
    for artifact in manifest.sub_queries:
        inside = template.owner(artifact.uri) == KeyOwner(tenant_id, request_id, is_manifest=False)
        checks.append(check(artifact.uri if inside else None, artifact, artifact.sub_query_id))
    return checks


def _problem(files: StoredFiles, key: str, entry: ResultSummary | SubQuerySummary) -> str | None:
    try:
        if entry.content_hash is None:
            # nl2sql-engine records no hash, so reading every row is the best check there is.
            with files.parquet(key, entry.bytes) as file:
                rows = sum(batch.num_rows for batch in file.batches())
            return None if rows == entry.row_count else f"it has {rows} rows instead of {entry.row_count}"
        digest, size = hashlib.sha256(), 0
        for chunk in files.chunks(key):
            digest.update(chunk)
            size += len(chunk)
    except ResultNotFound:
        return "it is missing"
    except StoreUnavailable:
        raise
    except StoreError as error:
        return str(error)
    if entry.bytes not in (None, size):
        return f"it has {size} bytes instead of {entry.bytes}"
    return None if digest.hexdigest() == entry.content_hash else "it does not match its hash"
