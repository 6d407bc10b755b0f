"""What the readers of all databases share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, tzinfo
from typing import TypeAlias

import pyarrow as pa
import sqlalchemy as sa

from nl2sql_assets.columns.key_casts import cast_keys, in_zone_of
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.databases.rows import BATCH_BYTES, CHUNK_ROWS, Chunks, Row
from nl2sql_assets.errors import ConnectionLost, QueryError, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sql.operands import stands_for_one_value
from nl2sql_assets.sql.statement import Placeholder, Statement
from nl2sql_assets.streaming.batches import SourceReport

Put: TypeAlias = Callable[[pa.RecordBatch], None]
# A column's name, and what it was in its database.
Label: TypeAlias = tuple[str, Origin | None]
# Each use of an input puts all of its values into the statement.
_MOST_KEY_USES = 100
_MOST_KEYS = 4_000_000
_MOST_KEY_BYTES = 256_000_000


@dataclass(frozen=True)
class Query:
    datasource: Datasource
    url: sa.URL
    statement: Statement
    # With the inputs, as Keys.
    parameters: Mapping[str, object]
    batch_size: int
    cap: int | None
    report: SourceReport
    # The parameters that are lower bounds, for which a value that is too low loses no row.
    watermarks: Collection[str] = ()
    # Its SQL is ours, and leaves nothing behind in the session.
    is_of_catalog: bool = False

    def key_uses(self) -> dict[Placeholder, Keys]:
        """The places where the statement names an input."""
        values = {placeholder: self.parameters.get(placeholder.name) for placeholder in self.statement.placeholders}
        uses = {placeholder: keys for placeholder, keys in values.items() if isinstance(keys, Keys)}
        count = sum(len(keys.values) for keys in uses.values())
        size = sum(keys.values.nbytes for keys in uses.values())
        if len(uses) > _MOST_KEY_USES or count > _MOST_KEYS or size > _MOST_KEY_BYTES:
            raise QueryError(
                f"The SQL names its inputs too often: the limits are {_MOST_KEY_USES} times, {_MOST_KEYS:,} values "
                f"and {_MOST_KEY_BYTES // 10**6} MB in all. Filter once, in a CTE."
            )
        # Where a list is JSON text, such a comparison would run, and match nothing.
        for placeholder in uses if self.statement.dialect != "postgres" else ():
            if stands_for_one_value(self.statement, placeholder):
                raise QueryError(f"The input :{placeholder.name} is a list. Write IN :{placeholder.name}.")
        return uses

    def without_keys(self) -> dict[str, object]:
        """The parameters with each input empty, for a statement whose errors and column names may be shown."""
        return {name: [] if isinstance(value, Keys) else value for name, value in self.parameters.items()}

    def cast_keys(self, keys: Keys, column: pa.Field) -> pa.Array:
        """The values to look for in a column of this database."""
        datasource = self.datasource
        keys = in_zone_of(keys, column, datasource.settings.stored_time_zone, datasource.time_zone)
        values, warnings = cast_keys(keys, column)
        self.warn(warnings)
        return values

    def warn(self, warnings: Iterable[ColumnWarning]) -> None:
        self.report.warnings += [warning for warning in warnings if warning not in self.report.warnings]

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

    def columns(self) -> pa.Schema | None:
        """The result's columns, without running the query. None where the database cannot tell."""
        return None

    @abstractmethod
    def read(self, put: Put) -> None:
        """Put the rows in order, in at least one batch so that an empty result has its types."""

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

    def refused(self, reason: str) -> SourceError:
        name = self.query.datasource.name
        return QueryError(f"Datasource '{name}' refused the query: {reason.rstrip('.')}. Correct the SQL.")

    def failed_on_a_row(self, condition: str) -> SourceError:
        return QueryError(
            f"The query failed on datasource '{self.query.datasource.name}': {condition}. The database's own "
            "message may quote a value, so it is left out; run the SQL in a database client to see it."
        )

    def not_utf8(self, column: str, row_number: int, remedy: str) -> SourceError:
        return QueryError(
            f"Column '{column}', row {row_number}: datasource '{self.query.datasource.name}' holds text that is "
            f"not UTF-8. Correct the value, or select {remedy} to read its bytes."
        )

    def conflicted(self, condition: str) -> ConnectionLost:
        return ConnectionLost(
            f"Datasource '{self.query.datasource.name}' gave the query up for other work: {condition}. "
            "Resume the request, or give the sub-query retries."
        )

    def lost(self) -> ConnectionLost:
        return ConnectionLost(
            f"The connection to datasource '{self.query.datasource.name}' was lost during the query. "
            "Resume the request, or give the sub-query retries."
        )


class RowReader(Reader):
    """For a driver that gives rows."""

    def read(self, put: Put) -> None:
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

    def stream(self, put: Put) -> int:
        """Put the rows, and return how many there were. A fast path replaces this."""
        count = 0
        # Small chunks are converted while they are still in the CPU's cache, and then put together.
        pending: list[pa.RecordBatch] = []
        held_bytes = 0
        chunks = Chunks(self.rows(), self.query.cap)
        for batch in map(self.batch, iter(lambda: chunks.take(min(self.query.batch_size, CHUNK_ROWS)), [])):
            if pending and batch.schema != pending[0].schema:
                put(pa.concat_batches(pending))
                pending, held_bytes = [], 0
            pending.append(batch)
            count += len(batch)
            held_bytes += batch.get_total_buffer_size()
            if sum(map(len, pending)) >= self.query.batch_size or held_bytes >= BATCH_BYTES:
                put(pa.concat_batches(pending))
                pending, held_bytes = [], 0
        if pending:
            put(pa.concat_batches(pending))
        return count


def local_time(moment: datetime, zone: tzinfo) -> datetime:
    """What a clock in the zone shows, for a database that takes no offsets. A time with no zone stays as it is."""
    if moment.tzinfo is None:
        return moment
    try:
        return moment.astimezone(UTC).astimezone(zone).replace(tzinfo=None)
    except OverflowError:
        # A bound that stands for "ever".
        return datetime.min if moment.year == datetime.min.year else datetime.max


def marked_batch(arrays: list[pa.Array], labels: Iterable[Label]) -> pa.RecordBatch:
    fields = [marked(pa.field(name, array.type), origin) for array, (name, origin) in zip(arrays, labels, strict=True)]
    return pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))
