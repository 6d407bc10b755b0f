"""Writing an artifact in two moves: stage it in the scratch folder, then commit it to the store."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, TypeAlias

import pyarrow as pa

from nl2sql_assets.columns.intake import as_batches
from nl2sql_assets.columns.names import ColumnWarning, type_name
from nl2sql_assets.project.ids import is_token
from nl2sql_assets.storage.artifacts.encoder import Encoder
from nl2sql_assets.storage.artifacts.files import StoredFiles, chunks_of
from nl2sql_assets.storage.artifacts.models import ArtifactRef, ManifestWarning
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.artifacts.template import RESULT_PREFIX, PathTemplate, node_id_of
from nl2sql_assets.stores.guard import store_error
from nl2sql_assets.streaming.stopping import raise_if_stopped

Metadata = Mapping[str, str | None]
Batch: TypeAlias = pa.RecordBatch | pa.Table


@dataclass
class Staged:
    """A finished Parquet file that the store does not have yet."""

    path: Path
    metadata: Metadata
    rows: ParquetReader
    warnings: list[ColumnWarning]
    truncated: bool = False


class ArtifactWriter:
    def __init__(self, files: StoredFiles, template: PathTemplate) -> None:
        self._files = files
        self._template = template

    @contextmanager
    def stage(
        self, batches: Iterable[Batch], metadata: Metadata, types: Mapping[str, str] | None = None
    ) -> Iterator[Staged]:
        # A key that cannot be rendered is refused before any row is fetched.
        self._template.render(metadata)
        owner = [value if is_token(value := metadata.get(key)) else None for key in ("tenant_id", "request_id")]
        with self._files.scratch_folder(*owner) as folder, ExitStack() as stack:
            if close := getattr(batches, "close", None):
                stack.callback(close)
            encoder = Encoder(folder, types or {})
            stack.callback(encoder.abandon)
            for rows in batches:
                with _scratch_errors():
                    for batch in as_batches(rows):
                        encoder.add(batch)
            with _scratch_errors():
                path = encoder.finish()
            yield stack.enter_context(self.staged(path, metadata, encoder.warnings))

    @contextmanager
    def staged(self, path: Path, metadata: Metadata, warnings: Iterable[ColumnWarning]) -> Iterator[Staged]:
        """A file that an Encoder has finished, perhaps in another process. The caller deletes it."""
        with _scratch_errors():
            stream = path.open("rb")
        with stream:
            yield Staged(path, metadata, ParquetReader(stream, path.name), list(warnings))

    def commit(self, staged: Staged) -> ArtifactRef:
        digest = hashlib.sha256()
        key = self._template.render(staged.metadata)

        def hashed(chunk: bytes) -> bytes:
            raise_if_stopped()
            digest.update(chunk)
            return chunk

        with staged.path.open("rb") as stream:
            self._files.write(key, map(hashed, chunks_of(stream)))
        node_id = (node_id_of(staged.metadata) or "").removeprefix(RESULT_PREFIX) or None
        return ArtifactRef(
            **self.placement(staged.metadata),
            row_count=staged.rows.row_count,
            columns=staged.rows.schema.names,
            types=[type_name(field.type) for field in staged.rows.schema],
            bytes=staged.path.stat().st_size,
            content_hash=digest.hexdigest(),
            created_at=datetime.now(UTC),
            truncated=staged.truncated,
            warnings=[ManifestWarning(node_id=node_id, **warning._asdict()) for warning in staged.warnings],
        )

    def link(self, ref: ArtifactRef, metadata: Metadata) -> ArtifactRef:
        """The same bytes under another key, without encoding them again."""
        placed = self.placement(metadata)
        self._files.copy(ref.uri, placed["uri"])
        return ref.model_copy(update=placed)

    def placement(self, metadata: Metadata) -> dict[str, Any]:
        node_id = node_id_of(metadata)
        return {
            "uri": self._template.render(metadata),
            "path_template": self._template.used_for(metadata),
            "schema_version": metadata.get("schema_version"),
            "sub_query_id": None if not node_id or node_id.startswith(RESULT_PREFIX) else node_id,
        }


@contextmanager
def _scratch_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise store_error("write to the scratch folder", error) from None
