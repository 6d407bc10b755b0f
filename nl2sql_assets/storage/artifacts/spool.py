"""Batches of differing schemas, parked in a scratch file until their columns' types are known."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.storage.artifacts.sizes import bounded
from nl2sql_assets.streaming.stopping import raise_if_stopped


class Spool:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._offsets: list[int] = []

    def __bool__(self) -> bool:
        return bool(self._offsets)

    def add(self, batch: pa.RecordBatch) -> None:
        for piece in bounded(batch):
            self._offsets.append(self._path.stat().st_size if self._offsets else 0)
            with pa.OSFile(str(self._path), "ab") as file, pa.ipc.new_stream(file, piece.schema) as writer:
                writer.write_batch(piece)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        for offset in self._offsets:
            raise_if_stopped()
            # A map per batch: a pass over one column touches only its pages, and lets them go again.
            with pa.memory_map(str(self._path)) as file:
                file.seek(offset)
                yield pa.ipc.open_stream(file).read_next_batch()
