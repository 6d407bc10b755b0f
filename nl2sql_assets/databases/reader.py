"""What the readers of all databases share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import TypeAlias

import pyarrow as pa
import sqlalchemy as sa

from nl2sql_assets.errors import ConnectionLost, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.streaming.batches import SourceReport

Put: TypeAlias = Callable[[pa.RecordBatch], None]
Row: TypeAlias = Sequence[object]
_CHUNK_ROWS = 1000


@dataclass(frozen=True)
class Query:
    datasource: Datasource
    url: sa.URL
    statement: Statement
    parameters: Mapping[str, object]
    batch_size: int
    cap: int | None
    report: SourceReport

    @property
    def row_limit(self) -> int | None:
        """One row past the cap tells whether the result was cut."""
        return None if self.cap is None else self.cap + 1

    @property
    def server_timeout(self) -> float:
        """Just after ours, to stop the query even if this process is killed. 0 is none."""
        timeout = self.datasource.settings.timeout_seconds
        return min(timeout + 1, 2_000_000) if timeout else 0


class Reader(ABC):
    """Connects when it is built, and runs one query. `cancel` is called from another thread than the rest."""

    query: Query

    def read(self, put: Put) -> None:
        """Put the rows in order, in at least one batch so that an empty result has its types."""
        self.start()
        if not self.stream(put):
            put(self.batch([]))

    @abstractmethod
    def start(self) -> None:
        """Set the session up, send the query and learn its columns."""

    @abstractmethod
    def rows(self) -> Iterator[Row]: ...

    @abstractmethod
    def batch(self, rows: list[Row]) -> pa.RecordBatch: ...

    @abstractmethod
    def close(self) -> None:
        """Hang up, without first draining an abandoned result."""

    @abstractmethod
    def cancel(self) -> None:
        """Stop the query on the server."""

    def interrupt(self) -> None:
        """Cancel a query that may have ended in the meantime."""
        with suppress(Exception):
            self.cancel()

    @abstractmethod
    def explain(self, error: Exception) -> SourceError:
        """The driver's error in words that hold no cell value."""

    def stream(self, put: Put) -> int:
        """Put the rows, and return how many there were. A fast path replaces this."""
        count = 0
        # Small chunks are converted while they are still in the CPU's cache, and then put together.
        pending: list[pa.RecordBatch] = []
        for batch in map(self.batch, self._chunks()):
            if pending and batch.schema != pending[0].schema:
                put(pa.concat_batches(pending))
                pending = []
            pending.append(batch)
            count += len(batch)
            if sum(map(len, pending)) >= self.query.batch_size:
                put(pa.concat_batches(pending))
                pending = []
        if pending:
            put(pa.concat_batches(pending))
        return count

    def _chunks(self) -> Iterator[list[Row]]:
        rows = self.rows()
        within_cap = islice(rows, self.query.cap)
        while chunk := list(islice(within_cap, min(self.query.batch_size, _CHUNK_ROWS))):
            yield chunk
        # The row past the cap comes alone, so that it sways no type.
        if self.query.cap is not None and (chunk := list(islice(rows, 1))):
            yield chunk

    def refused(self, reason: str) -> SourceError:
        name = self.query.datasource.name
        return SourceError(f"Datasource '{name}' refused the query: {reason.rstrip('.')}. Correct the SQL.")

    def failed_on_a_row(self, condition: str) -> SourceError:
        return SourceError(
            f"The query failed on datasource '{self.query.datasource.name}': {condition}. The database's own "
            "message may quote a value, so it is left out; run the SQL in a database client to see it."
        )

    def lost(self) -> ConnectionLost:
        return ConnectionLost(
            f"The connection to datasource '{self.query.datasource.name}' was lost during the query. "
            "Resume the request, or give the sub-query retries."
        )


def columns_of(rows: list[Row], width: int) -> list[list[object]]:
    # Several times as fast as zip(*rows), which sets off the garbage collector.
    flat: list[object] = []
    for row in rows:
        flat += row
    return [flat[index::width] for index in range(width)]
