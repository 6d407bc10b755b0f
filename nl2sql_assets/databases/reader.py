"""What the readers of all databases share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa
import sqlalchemy as sa

from nl2sql_assets.errors import ConnectionLost, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.streaming.batches import SourceReport

Put: TypeAlias = Callable[[pa.RecordBatch], None]
Rows: TypeAlias = Sequence[Sequence[Any]]


@dataclass(frozen=True)
class Query:
    datasource: Datasource
    statement: Statement
    parameters: Mapping[str, Any]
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
    """Runs one query on one connection. `cancel` is called from another thread than `read`."""

    def __init__(self, connection: sa.Connection, query: Query) -> None:
        self.connection = connection
        self.driver: Any = connection.connection.dbapi_connection
        self.query = query

    @abstractmethod
    def read(self, put: Put) -> None:
        """Put the rows in order, in at least one batch so that an empty result has its types."""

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

    def fetched(self, fetch: Callable[[int], Rows], at_most: int | None = None) -> Iterator[Rows]:
        """Batches of rows up to the row limit. The row past the cap comes alone, so it sways no type."""
        room, most = self.query.cap, min(self.query.batch_size, at_most or self.query.batch_size)
        while room is None or room >= 0:
            size = most if room is None else max(min(most, room), 1)
            rows = fetch(size)
            if rows:
                yield rows
            if len(rows) < size:
                return
            room = None if room is None else room - size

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


def columns_of(rows: Rows, width: int) -> list[list[Any]]:
    # Several times as fast as zip(*rows), which sets off the garbage collector.
    flat: list[Any] = []
    for row in rows:
        flat += row
    return [flat[index::width] for index in range(width)]
