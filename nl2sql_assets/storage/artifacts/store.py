"""ArtifactStore makes Parquet files and manifests; a ResultStore keeps them."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nl2sql_assets.errors import ResultNotFound, StoreError
from nl2sql_assets.project.config import DEFAULT_PATH_TEMPLATE
from nl2sql_assets.storage.artifacts.files import StoredFiles
from nl2sql_assets.storage.artifacts.models import FORMAT_VERSION, ArtifactRef, Manifest
from nl2sql_assets.storage.artifacts.parquet import damaged
from nl2sql_assets.storage.artifacts.template import PathTemplate
from nl2sql_assets.storage.artifacts.writer import ArtifactWriter, Batch, Metadata
from nl2sql_assets.stores.protocol import ResultStore

if TYPE_CHECKING:
    import polars as pl


class ArtifactStore:
    def __init__(
        self, results: ResultStore, path_template: str = DEFAULT_PATH_TEMPLATE, *, scratch: Path | None = None
    ) -> None:
        self.template = PathTemplate(path_template)
        self.files = StoredFiles(results, scratch)
        self.writer = ArtifactWriter(self.files, self.template)

    def write_batches(self, batches: Iterable[Batch], metadata: Metadata) -> ArtifactRef:
        """Stream Arrow batches into one artifact. If they raise, nothing is stored."""
        with self.writer.stage(batches, metadata) as staged:
            return self.writer.commit(staged)

    def create_artifact_ref(self, batch: Batch, metadata: Metadata) -> ArtifactRef:
        return self.write_batches([batch], metadata)

    def write_lazy(self, frame: "pl.LazyFrame", metadata: Metadata) -> ArtifactRef:
        """Stream a polars plan into one artifact."""
        from nl2sql_assets.storage.artifacts.frames import frame_batches

        return self.write_batches(frame_batches(frame.lazy()), metadata)

    def scan_parquet(self, ref: ArtifactRef) -> "pl.LazyFrame":
        return self.files.scan(ref.uri, ref.bytes)

    def scan_result(self, tenant_id: str, request_id: str, node_id: str) -> "pl.LazyFrame | None":
        key = self.template.result_key(tenant_id, request_id, node_id)
        return self.files.scan(key) if self.files.exists(key) else None

    def write_manifest(self, tenant_id: str, request_id: str, manifest: Manifest | Mapping[str, Any]) -> str:
        """Publish the request, and return the manifest's key."""
        key = self.template.manifest_key(tenant_id, request_id)
        self.files.write(key, [Manifest.model_validate(manifest).model_dump_json(indent=2).encode() + b"\n"])
        return key

    def read_manifest(self, tenant_id: str, request_id: str) -> Manifest | None:
        key = self.template.manifest_key(tenant_id, request_id)
        try:
            content = b"".join(self.files.chunks(key))
        except ResultNotFound:
            return None
        try:
            document = json.loads(content)
            if document.get("format_version", FORMAT_VERSION) > FORMAT_VERSION:
                raise StoreError(f"{key} was written by a newer nl2sql-assets. Upgrade to read it.")
            return Manifest.model_validate(document)
        except (ValueError, AttributeError, TypeError, RecursionError):
            raise damaged(key, "it is not a valid manifest") from None
