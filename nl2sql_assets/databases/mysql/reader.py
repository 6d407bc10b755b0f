"""MySQL and MariaDB through an unbuffered cursor."""

from typing import Any

import pyarrow as pa
import pymysql
from pymysql.constants import CR, ER

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.connections import connect
from nl2sql_assets.databases.mysql.types import decode, warnings_for
from nl2sql_assets.databases.reader import Put, Reader, columns_of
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
    def read(self, put: Put) -> None:
        self.cursor = self.driver.cursor(pymysql.cursors.SSCursor)
        self._prepare_session()
        values = []

        def mark(value: Any) -> str:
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
        try:
            count = self.stream(put)
        finally:
            unfinished, self.result.unbuffered_active = self.result.unbuffered_active, False
            if unfinished:
                self.interrupt()
        if not count:
            put(self.batch([pa.array([], pa.binary())] * len(self.fields)))
        if not unfinished and self.result.warning_count:
            message = (
                "The server raised warnings, as it does when it cuts, coerces or nulls a value. "
                "Run the SQL in a database client, then SHOW WARNINGS."
            )
            self.query.report.warnings.append(ColumnWarning(None, message))

    def stream(self, put: Put) -> int:
        """Put the rows, and return how many there were."""
        count = 0
        for rows in self.fetched(self.cursor.fetchmany):
            put(self.batch([pa.array(values, pa.binary()) for values in columns_of(rows, len(self.fields))]))
            count += len(rows)
        return count

    def batch(self, raw: list[pa.Array]) -> pa.RecordBatch:
        arrays = [decode(field, column) for field, column in zip(self.fields, raw, strict=True)]
        return pa.RecordBatch.from_arrays(arrays, [field.name for field in self.fields])

    def cancel(self) -> None:
        # Not KILL QUERY, which lets an interrupted SLEEP() return as if all were well.
        with connect(self.query.datasource) as other:
            other.exec_driver_sql(f"KILL {int(self.driver.thread_id())}")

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
        settings: dict[str, Any] = {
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
