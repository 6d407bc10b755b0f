"""PostgreSQL through a server-side cursor."""

import re
from collections.abc import Iterator

import psycopg2
import pyarrow as pa
from psycopg2.extensions import UNICODE

from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.postgres.backend import open_connection
from nl2sql_assets.databases.postgres.types import describe
from nl2sql_assets.databases.reader import Query, Reader, Row, columns_of
from nl2sql_assets.errors import SourceError

# Values arrive as text, and these settle how it is spelled, whatever the server's defaults.
_SETTINGS = """
    SET TRANSACTION READ ONLY;
    SET LOCAL DateStyle = 'ISO, MDY';
    SET LOCAL TimeZone = 'UTC';
    SET LOCAL IntervalStyle = 'iso_8601';
    SET LOCAL extra_float_digits = 3;
    SET LOCAL bytea_output = 'hex';
    SET LOCAL standard_conforming_strings = on;
    SET LOCAL cursor_tuple_fraction = 1;
    SELECT set_config(name, '1000', true) FROM pg_settings
    WHERE name = 'client_connection_check_interval' AND version() LIKE '%linux%';
"""
# SQLSTATEs whose messages are about the session or the server, never about a row.
_NOT_ABOUT_ROWS = ("25", "40", "42501", "53", "55", "57", "58")
_ABOUT_VALUES = ("22", "23", "P0")


class PostgresReader(Reader):
    _sql = b""
    _planned = False

    def __init__(self, query: Query) -> None:
        self.query = query
        self.driver = open_connection(query.url)
        self.cursor = self.driver.cursor()

    def start(self) -> None:
        # Before the settings change: the driver quotes by those that the connection began with.
        self._sql = self._bound()
        self.cursor.execute(_SETTINGS)
        if timeout := self.query.server_timeout:
            self.cursor.execute("SET LOCAL statement_timeout = %s", [int(timeout * 1000)])
        # Plans the query and describes its columns, but does not run it.
        self.cursor.execute(b"DECLARE nl2sql NO SCROLL CURSOR FOR " + self._sql + b"\n; FETCH 0 FROM nl2sql")
        self._planned = True
        if not self.cursor.description:
            raise self.refused("it selects no column")
        oids = [column.type_code for column in self.cursor.description]
        self.result_columns = describe(self.cursor)
        self.cursor.string_types = dict.fromkeys(oids, UNICODE)

    def rows(self) -> Iterator[Row]:
        size = min(self.query.batch_size, self.query.row_limit or self.query.batch_size)
        while True:
            self.cursor.execute(f"FETCH {size} FROM nl2sql")
            yield from self.cursor
            if self.cursor.rowcount < size:
                return

    def close(self) -> None:
        self.driver.close()

    def cancel(self) -> None:
        self.driver.cancel()

    def explain(self, error: Exception) -> SourceError:
        if not isinstance(error, psycopg2.Error):
            return self.failed_on_a_row(type(error).__name__)
        code = error.pgcode
        if code is None or code.startswith(("08", "57P")):
            return self.lost()
        message = error.diag.message_primary or ""
        if code.startswith(_NOT_ABOUT_ROWS) or (not self._planned and self._is_about_the_sql(code, message)):
            hint = error.diag.message_hint if code.startswith("42") else None
            return self.refused(f"{message} ({hint.rstrip('.')})" if hint else message)
        condition = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
        return self.failed_on_a_row(f"{condition} (SQLSTATE {code})")

    def _is_about_the_sql(self, code: str, message: str) -> bool:
        # Planning evaluates constants, and also functions that may read tables.
        quoted = re.search(r'"(.+)"', message, re.DOTALL)
        return not code.startswith(_ABOUT_VALUES) or bool(quoted and f"'{quoted[1]}'".encode() in self._sql)

    def _bound(self) -> bytes:
        values = []

        def mark(value: object) -> str:
            values.append(json_text(value) if isinstance(value, dict) else value)
            # Without brackets, -1::text would cast before it negates.
            return " %s" if isinstance(value, str) else " (%s)"

        text = self.query.statement.bind(self.query.parameters, mark, lambda part: part.replace("%", "%%"))
        try:
            return bytes(self.cursor.mogrify(text, values) if values else text.replace("%%", "%").encode())
        except (ValueError, psycopg2.ProgrammingError) as error:
            raise self.refused(f"a parameter cannot be bound ({error})") from None

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        texts = (pa.array(values, pa.string()) for values in columns_of(rows, len(self.result_columns)))
        arrays = [column.decode(text) for column, text in zip(self.result_columns, texts, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, [column.name for column in self.result_columns])
