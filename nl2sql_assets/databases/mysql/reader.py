"""MySQL and MariaDB through an unbuffered cursor."""

from collections.abc import Iterator, Mapping
from datetime import datetime

import pyarrow as pa
import pymysql
from pymysql.constants import COMMAND, CR, ER
from pymysql.protocol import FieldDescriptorPacket

from nl2sql_assets.columns.names import TIMESTAMPTZ, ColumnWarning
from nl2sql_assets.columns.origins import marked
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.mysql.backend import open_connection
from nl2sql_assets.databases.mysql.exact_values import NO_LIMIT, is_lossy, with_exact_values
from nl2sql_assets.databases.mysql.keys import KeyLists
from nl2sql_assets.databases.mysql.killing import SessionKiller
from nl2sql_assets.databases.mysql.types import decode, is_instant, known_type, origin
from nl2sql_assets.databases.mysql.zones import session_zone
from nl2sql_assets.databases.reader import Put, Query, RowReader, marked_batch
from nl2sql_assets.databases.rows import Row, columns_of
from nl2sql_assets.errors import QueryError, SourceError
from nl2sql_assets.sql.statement import Placeholder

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
    ER.SPECIFIC_ACCESS_DENIED_ERROR,
    ER.TABLEACCESS_DENIED_ERROR,
    ER.COLUMNACCESS_DENIED_ERROR,
    _READ_ONLY_TRANSACTION,
)
_TABLE_CHANGED = 1412
_CONFLICTS = (ER.LOCK_DEADLOCK, ER.LOCK_WAIT_TIMEOUT, _TABLE_CHANGED)
# The server keeps this much for each group that it sorts.
_LONGEST_CONCAT = 16 << 20
_CUTS = {
    ER.CUT_VALUE_GROUP_CONCAT: f"a group's concatenation is over {_LONGEST_CONCAT >> 20} MiB. Select its items as rows",
    ER.WARN_ALLOWED_PACKET_OVERFLOWED: "a value is larger than its max_allowed_packet. Select less of it",
    1931: "the query passed a limit of the server's, such as max_recursive_iterations. Narrow the query",
}
_MAY_BE_EARLY = (
    "MySQL computes in local time, so an instant in the hour that the zone repeats may be an hour early. "
    "Compute on UNIX_TIMESTAMP(…), or set time_zone to UTC."
)


class MySqlReader(RowReader):
    def __init__(self, query: Query) -> None:
        self.query = query
        self.zone = session_zone(query)
        self.driver = open_connection(query.url)
        self.cursor = self.driver.cursor(pymysql.cursors.SSCursor)
        self._killer = SessionKiller(query.url, self.driver)
        self._is_mariadb = "MariaDB" in self.driver.get_server_info()
        self._rows_decoded = 0
        self._holds_keys = False
        # The places of instants that the server has worked out by way of local time.
        self._computed_instants: list[int] = []

    def columns(self) -> pa.Schema:
        self._prepare_session()
        fields = self._describe(self._bound())
        return pa.schema([marked(pa.field(field.name, known_type(field)), origin(field)) for field in fields])

    def start(self) -> None:
        self._prepare_session()
        sql = self._bound()
        described = self._describe(sql)
        if self.query.key_uses():
            sql = self._with_keys()
        if any(is_lossy(field, self.zone.is_utc) for field in described):
            self._execute_exactly(sql, described)
        else:
            self._execute(sql)
        # The server names a column after its SQL, and that may now hold an input's values.
        for field, original in zip(self.fields, described, strict=False):
            field.name = original.name

    def read(self, put: Put) -> None:
        super().read(put)
        if not self.result.unbuffered_active and self.result.warning_count:
            self._refuse_cut_values()
            message = (
                "The server raised warnings, as it does when it coerces a value, or divides by zero. "
                "Run the SQL in a database client, then SHOW WARNINGS."
            )
            self.query.report.warnings.append(ColumnWarning("server_warnings", None, message))

    def rows(self) -> Iterator[Row]:
        return iter(self.cursor.read_next, None)

    def batch(self, rows: list[Row]) -> pa.RecordBatch:
        return self.decoded([pa.array(values, pa.binary()) for values in columns_of(rows, len(self.fields))])

    def decoded(self, raw: list[pa.Array]) -> pa.RecordBatch:
        arrays = [self._decode(field, column) for field, column in zip(self.fields, raw, strict=True)]
        self._rows_decoded += len(raw[0])
        self._refuse_repeated_hours(arrays)
        return marked_batch(arrays, [(field.name, origin(field)) for field in self.fields])

    def close(self) -> None:
        if (result := self.cursor._result) and result.unbuffered_active:
            # Or the driver would read the rest of it.
            result.unbuffered_active = False
            self.interrupt()
        self.driver.close()

    def cancel(self) -> None:
        self._killer.kill()

    def explain(self, error: Exception) -> SourceError:
        if isinstance(error, OSError):
            return self.lost()
        code = error.args[0] if isinstance(error, pymysql.Error) and error.args else None
        if not isinstance(code, int):
            return self.failed_on_a_row(type(error).__name__)
        if code in _LOST:
            return self.lost()
        if code in _ABOUT_THE_SQL and not self._holds_keys:
            return self.refused(" ".join(str(error.args[1]).split()))
        if code == ER.UNKNOWN_TIME_ZONE:
            return SourceError(
                f"The server of datasource '{self.query.datasource.name}' does not know the time zone "
                f"{self.zone.name}. Load its zone tables with mysql_tzinfo_to_sql, or set time_zone to UTC."
            )
        name = next((name for name, number in vars(ER).items() if number == code), "error")
        condition = f"{name.replace('_', ' ').lower()} ({code})"
        return self.conflicted(condition) if code in _CONFLICTS else self.failed_on_a_row(condition)

    def _execute(self, sql: str) -> None:
        # The driver hands over each value's bytes untouched.
        self.driver.decoders, self.driver.use_unicode = {}, False
        self.cursor.execute(sql)
        # The cursor's description lacks the character sets and flags.
        self.result = self.cursor._result
        self.fields = self.result.fields

    def _refuse_cut_values(self) -> None:
        for _, code, _ in self.driver.show_warnings():
            if cause := _CUTS.get(int(code)):
                raise QueryError(f"Datasource '{self.query.datasource.name}' cut the answer short: {cause}.")

    def _execute_exactly(self, sql: str, described: list[FieldDescriptorPacket]) -> None:
        self._execute(with_exact_values(sql, self.query, described, self._is_mariadb, self.zone.is_utc))
        for place, (field, original) in enumerate(zip(self.fields, described, strict=True)):
            if is_lossy(original, self.zone.is_utc):
                field.type_code = original.type_code
                if is_instant(original) and not self._is_mariadb and not original.org_table:
                    self._computed_instants.append(place)

    def _refuse_repeated_hours(self, arrays: list[pa.Array]) -> None:
        for place in self._computed_instants:
            instants = arrays[place].drop_null() if arrays[place].type == TIMESTAMPTZ else pa.nulls(0)
            if any(map(self.zone.repeats, instants.to_pylist())):
                raise QueryError(f"Column '{self.fields[place].name}': {_MAY_BE_EARLY}")

    def _with_keys(self) -> str:
        lists = KeyLists(self.query, self.driver, self.zone, self._describe)
        sql = self._bound(lists.written())
        lists.make_room(sql)
        self._holds_keys = True
        return sql

    def _bound(self, key_lists: Mapping[Placeholder, str] | None = None) -> str:
        """Without `key_lists`, each input is empty."""

        def literal(value: object) -> str:
            if isinstance(value, dict | list):
                value = json_text(value)
            elif isinstance(value, datetime) and value.tzinfo:
                value = self.zone.parameter(value)
            return f" {self.driver.escape(value)}"

        parameters = self.query.without_keys()
        for name in set(self.query.watermarks) & set(self.query.statement.parameter_names):
            mark = parameters.get(name)
            # The server compares local times, so that whole hour is read again.
            if isinstance(mark, datetime) and mark.tzinfo and self.zone.repeats(mark):
                parameters[name] = self.zone.before_repeat(mark)
        return self.query.statement.bind(parameters, literal, written=key_lists)

    def _describe(self, sql: str) -> list[FieldDescriptorPacket]:
        """Preparing a statement tells its columns and runs nothing. The driver has no call for it."""
        self.driver._execute_command(COMMAND.COM_STMT_PREPARE, sql)
        column_count, marker_count = self.driver._read_packet().read_struct("<5xHH")
        if marker_count:
            raise self.refused("? is no parameter here, so write :name")
        fields = [self.driver._read_packet(FieldDescriptorPacket) for _ in range(column_count)]
        if not fields:
            raise self.refused("it selects no column")
        # The packet that ends the list.
        self.driver._read_packet()
        return fields

    def _decode(self, field: FieldDescriptorPacket, raw: pa.Array) -> pa.Array:
        try:
            return decode(field, raw)
        except pa.ArrowInvalid:
            # MariaDB lets half a surrogate pair pass for a character.
            for number, value in enumerate(raw.to_pylist(), self._rows_decoded + 1):
                if value and value.decode(errors="ignore").encode() != value:
                    raise self.not_utf8(field.name, number, "CAST(… AS BINARY)") from None
            raise

    def _prepare_session(self) -> None:
        timeout = self.query.server_timeout
        settings: dict[str, object] = {
            "time_zone": self.zone.name,
            # A server-wide select limit would cut the result without a word.
            "sql_select_limit": self.query.row_limit or NO_LIMIT,
            # The server must wait for us while the disk is slow.
            "net_write_timeout": 3600,
            "group_concat_max_len": _LONGEST_CONCAT,
        }
        if self._is_mariadb:
            # So that a warning about a cut value is not lost among 64 others. MySQL keeps 1,024, and only admins more.
            settings["max_error_count"] = 65_535
        if not self.zone.is_utc and not self._is_mariadb:
            # While this is on, MySQL copies a TIMESTAMP into a temporary table by way of local time.
            settings["explicit_defaults_for_timestamp"] = 0
        if timeout and self._is_mariadb:
            settings["max_statement_time"] = timeout
        elif timeout:
            settings["max_execution_time"] = int(timeout * 1000)
        self.cursor.execute("SET " + ", ".join(f"SESSION {name} = %s" for name in settings), list(settings.values()))
        self.cursor.execute("START TRANSACTION READ ONLY")
