"""MySQL and MariaDB through an unbuffered cursor."""

from collections.abc import Iterator

import pyarrow as pa
import pymysql
from pymysql.constants import CR, ER

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.mysql.backend import open_connection
from nl2sql_assets.databases.mysql.types import decode, warnings_for
from nl2sql_assets.databases.reader import Put, Query, Reader, Row, columns_of
from nl2sql_assets.errors import SourceError

_CONNECTION_KILLED = 1927
_LOST = (0, CR.CR_SERVER_GONE_ERROR, CR.CR_SERVER_LOST, ER.SERVER_SHUTDOWN, _CONNECTION_KILLED)
_READ_ONLY_TRANSACTION = 1792
# Errors whose messages name parts of the statement, never a row's value.
_ABOUT_THE_SQL = (
    ER.PARSE_ERROR,
    ER.BAD_FIELD_ERROR,
    ER.BAD_TABLE_ERROR,
    ER.NO_SUCH_TABLE,
    ER.UNKNOWN_TABLE,
    ER.NO_DB_ERROR,
    ER.NON_UNIQ_ERROR,
    ER.NONUNIQ_TABLE,
    ER.WRONG_FIELD_WITH_GROUP,
    ER.OPERAND_COLUMNS,
    ER.SP_DOES_NOT_EXIST,
    ER.DBACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.COLUMNACCESS_DENIED_ERROR,
    _READ_ONLY_TRANSACTION,
)
_NO_LIMIT = 2**64 - 1


class MySqlReader(Reader):
    def __init__(self, query: Query) -> None:
        self.query = query
        self.driver = open_connection(query.url)
        self.cursor = self.driver.cursor(pymysql.cursors.SSCursor)

    def start(self) -> None:
        self._prepare_session()
        values = []

        def mark(value: object) -> str:
            values.append(json_text(value) if isinstance(value, dict | list) else value)
            return " %s"

        text = self.query.statement.bind(self.query.parameters, mark, lambda part: part.replace("%", "%%"))
        # The driver hands over each value's bytes untouched.
        self.driver.decoders, self.driver.use_unicode = {}, False
        self.cursor.execute(text, values)
        # The cursor's description lacks the character sets and flags.
        self.result = self.cursor._result
        self.fields = self.result.fields
        self.query.report.warnings += warnings_for(self.fields)

    def read(self, put: Put) -> None:
        super().read(put)
        if not self.result.unbuffered_active and self.result.warning_count:
            message = (
                "The server raised warnings, as it does when it cuts, coerces or nulls a value. "
                "Run the SQL in a database client, then SHOW WARNINGS."
            )
            self.query.report.warnings.append(ColumnWarning(None, message))

    def rows(self) -> Iterator[Row]:
        return iter(self.cursor.fetchone, None)

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        return self.decoded([pa.array(values, pa.binary()) for values in columns_of(rows, len(self.fields))])

    def decoded(self, raw: list[pa.Array]) -> pa.RecordBatch:
        arrays = [decode(field, column) for field, column in zip(self.fields, raw, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, [field.name for field in self.fields])

    def close(self) -> None:
        if (result := self.cursor._result) and result.unbuffered_active:
            # Or the driver would read the rest of it.
            result.unbuffered_active = False
            self.interrupt()
        self.driver.close()

    def cancel(self) -> None:
        # Not KILL QUERY, which lets an interrupted SLEEP() return as if all were well.
        with open_connection(self.query.url) as other:
            other.query(f"KILL {int(self.driver.thread_id())}")

    def explain(self, error: Exception) -> SourceError:
        if isinstance(error, OSError):
            return self.lost()
        code = error.args[0] if isinstance(error, pymysql.Error) and error.args else None
        if not isinstance(code, int):
            return self.failed_on_a_row(type(error).__name__)
        if code in _LOST:
            return self.lost()
        if code in _ABOUT_THE_SQL:
            return self.refused(" ".join(str(error.args[1]).split()))
        name = next((name for name, number in vars(ER).items() if number == code), "error")
        return self.failed_on_a_row(f"{name.replace('_', ' ').lower()} ({code})")

    def _prepare_session(self) -> None:
        timeout = self.query.server_timeout
        settings: dict[str, object] = {
            "time_zone": "+00:00",
            # A server-wide select limit would cut the result without a word.
            "sql_select_limit": self.query.row_limit or _NO_LIMIT,
            # The server must wait for us while the disk is slow.
            "net_write_timeout": 3600,
        }
        if timeout and "MariaDB" in self.driver.get_server_info():
            settings["max_statement_time"] = timeout
        elif timeout:
            settings["max_execution_time"] = int(timeout * 1000)
        self.cursor.execute("SET " + ", ".join(f"SESSION {name} = %s" for name in settings), list(settings.values()))
        self.cursor.execute("START TRANSACTION READ ONLY")
