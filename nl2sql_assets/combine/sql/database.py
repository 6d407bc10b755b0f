"""A DuckDB database for one request, which can reach that request's files and nothing else.

The SQL has been checked before it comes here. This is the second wall.
"""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import duckdb

from nl2sql_assets.combine.job import Settings, past_memory_limit
from nl2sql_assets.combine.sql.failures import FAILURES, in_our_words, is_out_of_memory
from nl2sql_assets.sql.duckdb_tree import SEALED

T = TypeVar("T")
_MEANING: dict[str, Any] = {"default_null_order": "nulls_last_on_asc_first_on_desc", "ieee_floating_point_ops": False}
_UNCOUNTED_MB = 120
_LEAST_MB = 64

# Opening a database takes as long as a small query does, so the next one is opened ahead.
_opener = ThreadPoolExecutor(1)
_spare: list[Future[duckdb.DuckDBPyConnection]] = []


def open_ahead() -> None:
    if not _spare:
        _spare.append(_opener.submit(duckdb.connect, config=SEALED | _MEANING))


def _buffers_within(limit_mb: int) -> int:
    """DuckDB counts only its buffers. The rest of a limit is for what it does not count, and for the encoder."""
    return max(min(limit_mb * 3 // 5, limit_mb - _UNCOUNTED_MB), limit_mb // 3, 1)


class Database:
    def __init__(self, files: Iterable[Path], folder: Path, settings: Settings) -> None:
        open_ahead()
        self.connection = _spare.pop().result()
        self._limit_mb = settings.memory_limit_mb
        self._most_mb = settings.memory_limit_mb and _buffers_within(settings.memory_limit_mb)
        budget = settings.memory_budget_mb and max(settings.memory_budget_mb, _LEAST_MB)
        self._memory_mb = min(filter(None, (budget, self._most_mb)), default=None)
        self._has_one_thread = False
        if self._memory_mb:
            self._set("memory_limit", f"{self._memory_mb}MB")
        # A file's footer is otherwise parsed again each time that a query is bound.
        self._set("parquet_metadata_cache", True)
        self._set("TimeZone", settings.time_zone)
        self._set("temp_directory", str(folder / "duckdb"))
        self._set("allowed_paths", list(map(str, files)))
        self._set("allowed_directories", [str(folder)])
        self._set("allowed_configs", ["memory_limit", "threads"])
        self._set("enable_external_access", False)
        self._set("lock_configuration", True)

    def retried(
        self, attempt: Callable[[], T], learn_from: Callable[[Exception], bool] | None = None, texts: Sequence[str] = ()
    ) -> T:
        """Tries again for as long as something can be done about DuckDB's error. `texts` may be quoted in ours."""
        while True:
            try:
                return attempt()
            except FAILURES as error:
                if isinstance(error, OSError) and error.errno:
                    raise
                self.connection.abort()
                if (learn_from and learn_from(error)) or (is_out_of_memory(error) and self._make_room()):
                    continue
                if is_out_of_memory(error) and self._limit_mb:
                    raise past_memory_limit(self._limit_mb) from None
                raise in_our_words(error, texts) from None

    def _make_room(self) -> bool:
        """After running out of memory. A budget is only a target, so it gives way; a limit does not."""
        if self._memory_mb and self._memory_mb != self._most_mb:
            self._memory_mb = min(self._memory_mb * 2, self._most_mb or self._memory_mb * 2)
            self._set("memory_limit", f"{self._memory_mb}MB")
            return self._memory_mb < 10**6
        if self._has_one_thread:
            return False
        if self._memory_mb:
            self._set("memory_limit", f"{self._memory_mb}MB")
        else:
            self.connection.execute("RESET memory_limit").fetchall()
        self._has_one_thread = True
        self._set("threads", 1)
        return True

    def close(self) -> None:
        self.connection.close()
        open_ahead()

    def _set(self, name: str, value: object) -> None:
        self.connection.execute(f"SET {name} = ?", [value]).fetchall()
