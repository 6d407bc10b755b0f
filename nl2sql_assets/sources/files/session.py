"""The scratch folder, the clock and the worker process of one query or listing over files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from time import monotonic
from typing import Any, cast

import pyarrow as pa

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.combine import workers
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.files.folder import File
from nl2sql_assets.sources.files.job import Loading, Table, Unreadable, past_memory_limit
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.storage.retention.scratch import scratch_folder
from nl2sql_assets.streaming.background import DeadlinePassed
from nl2sql_assets.streaming.processes import WorkerFailed
from nl2sql_assets.streaming.stopping import raise_if_stopped

_WORKER = "nl2sql_assets.sources.files.worker"
_WANTED_FILES = "nl2sql_assets.planner.partitions:wanted_files"
_WORKBOOK = "nl2sql_assets.sources.files.workbook"
# A sheet is read whole, and one far-off cell gives it billions. So it has a limit even where the request has none.
_MOST_WORKBOOK_MB = 2000


class Session:
    def __init__(self, datasource: Datasource, settings: Settings, scratch: Path) -> None:
        self.datasource = datasource
        self.scratch = scratch
        self._settings = settings
        self._started = monotonic()

    def check(self) -> None:
        """Raises if the request is stopped, or the datasource's timeout has passed."""
        raise_if_stopped()
        timeout = self.datasource.settings.timeout_seconds
        if timeout is not None and monotonic() - self._started > timeout:
            raise DeadlinePassed

    def sheet_names(self, file: File, copy: Path) -> list[str]:
        return list(self._read(file, f"{_WORKBOOK}:sheet_names", copy))

    def load(self, file: File, loading: Loading) -> Table:
        return cast(Table, self._read(file, f"{_WORKER}:load", loading, self._settings, self.scratch))

    def columns(self, sql: str, schemas: Mapping[str, pa.Schema]) -> pa.Schema | None:
        return self._call(f"{_WORKER}:columns", sql, schemas, self._settings)

    def query(self, sql: str, tables: Mapping[str, Table], cap: int | None) -> Table:
        return cast(Table, self._call(f"{_WORKER}:query", sql, tables, cap, self._settings, self.scratch))

    def wanted_files(self, sql: str, name: str, keys: pa.Table, now: datetime | None) -> list[int]:
        """With `now`, the SQL is a statement that is being split."""
        # A list of keys is matched by rules of its own, so it skips no file.
        values = {key: None if isinstance(each, Keys) else each for key, each in self._settings.parameters.items()}
        settings = replace(self._settings, parameters=values)
        return list(self._call(_WANTED_FILES, sql, name, keys, settings, now and self.datasource.name, now))

    def _call(self, function: str, *arguments: object, is_workbook: bool = False) -> Any:
        limit_mb = self._settings.memory_limit_mb

        def watch() -> None:
            self.check()
            held_mb = (worker.held_bytes() - held_before) / 10**6
            if is_workbook and held_mb > _MOST_WORKBOOK_MB:
                raise Unreadable(f"it needs over {_MOST_WORKBOOK_MB} MB. Delete far-off cells, or save it as CSV.")
            if limit_mb and held_mb > limit_mb:
                raise past_memory_limit(limit_mb)

        with workers.pool.worker() as worker:
            # What the libraries themselves take is not counted against the request.
            worker.call(f"{_WORKER}:prepare", watch=self.check)
            held_before = worker.held_bytes()
            return worker.call(function, *arguments, watch=watch)

    def _read(self, file: File, function: str, *arguments: object) -> Any:
        """A call that reads the file, which is therefore at fault if the worker dies."""
        try:
            return self._call(function, *arguments, is_workbook=file.suffix == ".xlsx")
        except WorkerFailed as failure:
            raise Unreadable(f"{failure}. It may be damaged or too large. Save it again, or as CSV.") from None


@contextmanager
def session_for(datasource: Datasource, settings: Settings, scratch: Path | None, request_id: str) -> Iterator[Session]:
    with scratch_folder(scratch, datasource.tenant_id, request_id) as folder, within_timeout(datasource):
        yield Session(datasource, settings, folder.resolve())
