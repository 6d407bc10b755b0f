"""PostgreSQL through a server-side cursor."""

import re
import threading
from collections.abc import Iterator, Mapping

import psycopg2
import pyarrow as pa
from psycopg2.extensions import UNICODE, encodings

from nl2sql_assets.columns.origins import marked
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.postgres.cancelling import canceller
from nl2sql_assets.databases.postgres.idle import keep_session, new_session, take_session
from nl2sql_assets.databases.postgres.keys import KeyArrays
from nl2sql_assets.databases.postgres.session import begin, choose_encoding, session_zone
from nl2sql_assets.databases.postgres.types import describe
from nl2sql_assets.databases.reader import Put, Query, RowReader, marked_batch
from nl2sql_assets.databases.rows import BATCH_BYTES, CHUNK_ROWS, Row, columns_of, weight
from nl2sql_assets.errors import SourceError
from nl2sql_assets.sql.statement import Placeholder

# SQLSTATEs whose messages are about the session or the server, never about a row.
_NOT_ABOUT_ROWS = ("25", "42501", "53", "55", "57", "58")
_ABOUT_VALUES = ("22", "23", "P0")
# A standby's conflict with recovery, a deadlock, a lock that was not granted, and a snapshot that grew too old.
_CONFLICTS = ("40", "55P03", "72")
_NOT_IN_ENCODING = "22021"
_FIRST_FETCH_ROWS = 100


class PostgresReader(RowReader):
    _sql = b""
    # Whether the server's messages may quote a row, or an input's value.
    _may_quote_rows = False

    def __init__(self, query: Query) -> None:
        self.query = query
        # An operator who counts the connections gets no idle one.
        self._may_keep = query.is_of_catalog and not query.datasource.settings.max_concurrent
        self._session = take_session(query.url) if self._may_keep else new_session(query.url)
        self.driver = self._session.connection
        self._is_ended, self._is_kept, self._lock = False, False, threading.Lock()
        # The transaction is begun along with its settings.
        self.driver.autocommit = True
        self.cursor = self.driver.cursor()
        self._server_encoding = self.driver.get_parameter_status("server_encoding")
        self._send_cancel = canceller(self.driver)

    def columns(self) -> pa.Schema:
        self.start()
        self._end()
        return pa.schema(
            [marked(pa.field(column.name, column.known_type), column.origin) for column in self.result_columns]
        )

    def read(self, put: Put) -> None:
        super().read(put)
        self._end()

    def start(self) -> None:
        choose_encoding(self.driver, self.query.datasource)
        self.encoding = encodings[self.driver.encoding]
        # Before the settings change: the driver quotes by those that the connection began with.
        arrays = KeyArrays(self.query)
        self._sql = self._bound(arrays.gaps())
        begin(self.cursor, self.query)
        if uses := self.query.key_uses():
            self._sql = arrays.fill(self.cursor, self._sql)
            self._may_quote_rows = any(len(keys.values) for keys in uses.values())
        # Plans the query and describes its columns, but does not run it.
        self.cursor.execute(b"DECLARE nl2sql NO SCROLL CURSOR FOR " + self._sql + b"\n; FETCH 0 FROM nl2sql")
        self._may_quote_rows = True
        if not self.cursor.description:
            raise self.refused("it selects no column")
        oids = [column.type_code for column in self.cursor.description]
        self.result_columns = describe(self.cursor, session_zone(self.query))
        self.cursor.string_types = dict.fromkeys(oids, UNICODE)

    def rows(self) -> Iterator[Row]:
        # The driver holds all rows of a FETCH at once, so each is sized by the rows before it.
        size, count = _FIRST_FETCH_ROWS, 0
        while True:
            size = min(size, self.query.batch_size)
            if self.query.row_limit:
                size = min(size, self.query.row_limit - count)
            self.cursor.execute(f"FETCH {size} FROM nl2sql")
            row: Row = ()
            for row in self.cursor:
                yield row
            if self.cursor.rowcount < size:
                return
            count += size
            size = min(CHUNK_ROWS, 4 * BATCH_BYTES // weight(row) + 1)

    def close(self) -> None:
        with self._lock:
            self._is_kept = self._may_keep and self._is_ended
        if self._is_kept:
            keep_session(self.query.url, self._session)
        else:
            self.driver.close()

    def cancel(self) -> None:
        # A late cancel must not reach the session's next query.
        with self._lock:
            self._may_keep = False
        if not self._is_kept:
            self._send_cancel()

    def explain(self, error: Exception) -> SourceError:
        if isinstance(error, UnicodeDecodeError):
            return self._wrong_encoding()
        if not isinstance(error, psycopg2.Error):
            return self.failed_on_a_row(type(error).__name__)
        code = error.pgcode
        if code is None or code.startswith(("08", "57P")):
            return self.lost()
        message = error.diag.message_primary or ""
        condition = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        if code.startswith(_CONFLICTS):
            return self.conflicted(f"{condition} (SQLSTATE {code})")
        if code == _NOT_IN_ENCODING and self._server_encoding == "SQL_ASCII":
            return self._wrong_encoding()
        if code.startswith(_NOT_ABOUT_ROWS) or (not self._may_quote_rows and self._is_about_the_sql(code, message)):
            hint = error.diag.message_hint if code.startswith("42") else None
            return self.refused(f"{message} ({hint.rstrip('.')})" if hint else message)
        return self.failed_on_a_row(f"{condition} (SQLSTATE {code})")

    def _end(self) -> None:
        # A pooler drops its connection to the server when a client leaves in mid-transaction.
        self.cursor.execute("ROLLBACK")
        self._is_ended = True

    def _wrong_encoding(self) -> SourceError:
        return SourceError(
            f"Datasource '{self.query.datasource.name}' is a SQL_ASCII database, and holds text that is not "
            f"{self.driver.encoding}. Name its encoding in the url, as in ?client_encoding=latin1."
        )

    def _is_about_the_sql(self, code: str, message: str) -> bool:
        # Planning evaluates constants, and also functions that may read tables.
        quoted = re.search(r'"(.+)"', message, re.DOTALL)
        return not code.startswith(_ABOUT_VALUES) or bool(quoted and f"'{quoted[1]}'".encode() in self._sql)

    def _bound(self, gaps: Mapping[Placeholder, str]) -> bytes:
        values = []

        def mark(value: object) -> str:
            values.append(json_text(value) if isinstance(value, dict) else value)
            # Without brackets, -1::text would cast before it negates.
            return " %s" if isinstance(value, str) else " (%s)"

        text = self.query.statement.bind(self.query.parameters, mark, lambda part: part.replace("%", "%%"), gaps)
        try:
            return bytes(self.cursor.mogrify(text, values) if values else text.replace("%%", "%").encode(self.encoding))
        except UnicodeEncodeError:
            raise self.refused(f"it holds a character that {self.driver.encoding} lacks") from None
        except (ValueError, psycopg2.ProgrammingError) as error:
            raise self.refused(f"a parameter cannot be bound ({error})") from None

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        texts = (pa.array(values, pa.string()) for values in columns_of(rows, len(self.result_columns)))
        arrays = [column.decode(text) for column, text in zip(self.result_columns, texts, strict=True)]
        return self.named(arrays)

    def named(self, arrays: list[pa.Array]) -> pa.RecordBatch:
        return marked_batch(arrays, [(column.name, column.origin) for column in self.result_columns])
