"""In a process of its own: one connection to a SQLite file, through apsw. It imports little, so it starts quickly."""

import gc
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import chain, groupby
from typing import Any

import apsw

from nl2sql_assets.databases.rows import BATCH_BYTES, CHUNK_ROWS, Chunks, Row, columns_of

_READING = (apsw.SQLITE_SELECT, apsw.SQLITE_READ, apsw.SQLITE_FUNCTION, apsw.SQLITE_RECURSIVE)
# Behind pragma_table_info() and the like, and what full-text search asks for.
_READING_PRAGMAS = re.compile(r"data_version|page_size|(table|index)_(x?info|list)|foreign_key_list")
_BUSY_MILLISECONDS = 60_000
_PIECE_ROWS = 500

# Each a list or an Arrow array.
Columns = list[Any]


class Failure(Exception):
    """The name of the driver's error, and its message, which may quote a value."""


class NotUtf8(Exception):
    """The places of the column and the row."""


class Session:
    def __init__(self, uri: str, scratch: str | None) -> None:
        self._connection = apsw.Connection(uri, apsw.SQLITE_OPEN_READWRITE | apsw.SQLITE_OPEN_URI)
        self._connection.set_busy_timeout(_BUSY_MILLISECONDS)
        self._connection.pragma("temp_store_directory", scratch or "")

    def write(self, sql: str, rows: Sequence[Sequence[Any]] = ((),)) -> None:
        """For the tables that hold inputs. The file itself is open only for reading."""
        self._connection.executemany(sql, rows)

    def describe(self, sql: str, values: Sequence[Any] = ()) -> list[tuple[str, str]]:
        """Each column's name and declared type. The SQL is checked, and not run."""
        described: list[tuple[str, str]] = []

        def note(cursor: apsw.Cursor, *_: object) -> bool:
            described.extend((name, declared or "") for name, declared in cursor.get_description())
            return False

        # Opening the file read-only does not stop ATTACH or VACUUM INTO.
        self._connection.authorizer = _allow_reads
        cursor = self._connection.cursor()
        cursor.exec_trace = note
        try:
            with suppress(apsw.ExecTraceAbort):
                cursor.execute(sql, values)
        finally:
            self._connection.authorizer = None
        return described

    def start(self, sql: str, values: Sequence[Any], width: int, cap: int | None) -> None:
        self._sql, self._values, self._width = sql, values, width
        self._connection.authorizer = _allow_reads
        self._chunks = Chunks(self._connection.execute(sql, values), cap)

    def fetch(self, most: int, as_arrow: bool) -> list[Columns]:
        """The next rows, as batches. Empty at the end."""
        # Small pieces stay in the processor's cache, which saves a quarter of the time.
        left, room = self._chunks.allowed(most), BATCH_BYTES
        pieces: list[Columns] = []
        while left > 0 and room > 0 and (rows := self._take(min(left, _PIECE_ROWS))):
            columns = columns_of(rows, self._width)
            # A few rows are not worth importing Arrow for.
            pieces.append(list(map(_as_array, columns)) if as_arrow and self._chunks.taken > CHUNK_ROWS else columns)
            left, room = left - len(rows), room - self._chunks.last_bytes
        return [list(map(_joined, zip(*alike, strict=True))) for _, alike in groupby(pieces, _types)]

    def close(self) -> None:
        self._connection.close(force=True)

    def _take(self, most: int) -> list[Row]:
        try:
            return self._chunks.take(most)
        except UnicodeDecodeError as error:
            raise NotUtf8(self._place_of(error.object), self._chunks.taken) from None

    def _place_of(self, text: bytes) -> int:
        """The driver does not tell which column it failed on."""
        names = [f"c{place}" for place in range(self._width)]
        as_bytes = ", ".join(f"CAST({name} AS BLOB)" for name in names)
        sql = f"WITH nl2sql ({', '.join(names)}) AS ({self._sql}\n) SELECT {as_bytes} FROM nl2sql LIMIT 1 OFFSET ?"
        row = self._connection.execute(sql, [*self._values, self._chunks.taken]).fetchone() or ()
        return row.index(text) if text in row else 0


_session: Session


def call(method: str, *arguments: Any) -> Any:
    """Gives a failure as its value, since a worker hides the message of what is raised."""
    global _session
    try:
        if method == "open":
            # Rows make no cycles, and each collection would go over all that are held.
            gc.set_threshold(100_000)
            _session = Session(*arguments)
            return None
        work: Callable[..., Any] = getattr(_session, method)
        return work(*arguments)
    except NotUtf8 as error:
        return error
    except (apsw.Error, OverflowError, TypeError, UnicodeError) as error:
        return Failure(type(error).__name__, str(error))


def _as_array(values: list[object]) -> Any:
    import pyarrow as pa

    with suppress(pa.ArrowException):
        array = pa.array(values)
        # Arrow raises for every mix that it cannot hold exactly, except text among bytes.
        if array.type not in (pa.binary(), pa.null()):
            return array
    return values


def _types(columns: Columns) -> list[object]:
    return [getattr(column, "type", None) for column in columns]


def _joined(pieces: Sequence[Any]) -> Any:
    if isinstance(pieces[0], list):
        return list(chain.from_iterable(pieces))
    import pyarrow as pa

    return pa.concat_arrays(pieces)


def _allow_reads(action: int, subject: str | None, *_: str | None) -> int:
    allowed = (
        action in _READING
        or (action == apsw.SQLITE_PRAGMA and _READING_PRAGMAS.fullmatch(subject or ""))
        # SQLite asks this, and writes nothing, when it first sets up json_each or another virtual table.
        or (action == apsw.SQLITE_UPDATE and subject == "sqlite_master")
    )
    return apsw.SQLITE_OK if allowed else apsw.SQLITE_DENY
