"""Inputs as lists of MySQL literals that match exactly, whatever the server would coerce or a collation ignore."""

import math
import re
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

import pyarrow as pa
import pymysql
from pymysql.charset import charset_by_id
from pymysql.constants import FIELD_TYPE
from pymysql.protocol import FieldDescriptorPacket

from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.mysql.backend import exact_collation, is_from_client
from nl2sql_assets.databases.mysql.types import known_type, origin
from nl2sql_assets.databases.mysql.zones import SessionZone
from nl2sql_assets.databases.reader import Query
from nl2sql_assets.errors import TooManyKeys
from nl2sql_assets.sql.operands import operand_queries
from nl2sql_assets.sql.statement import Placeholder

Describe = Callable[[str], list[FieldDescriptorPacket]]
_WIDEST_DECIMAL = 65
_UUID_COLUMN = marked(pa.field("uuid", pa.string()), Origin.UUID)
# Past these, the server gives up on the index for a long list, or turns it into a table that it compares otherwise.
_NO_LIMITS = {
    "range_optimizer_max_mem_size": 0,
    "in_predicate_conversion_threshold": 0,
    "optimizer_max_sel_arg_weight": 0,
    "optimizer_max_sel_args": 2**32 - 1,
}


class KeyLists:
    def __init__(self, query: Query, driver: pymysql.Connection, zone: SessionZone, describe: Describe) -> None:
        self._query = query
        self._driver = driver
        self._zone = zone
        self._describe = describe

    def written(self) -> dict[Placeholder, str]:
        written = {}
        for placeholder, keys in self._query.key_uses().items():
            if placeholder.membership:
                written[placeholder] = self._membership(placeholder, keys)
            else:
                written[placeholder] = f" {self._driver.escape(json_text(keys.as_list()))}"
        return written

    def make_room(self, sql: str) -> None:
        with self._driver.cursor() as cursor:
            cursor.execute("SELECT @@max_allowed_packet")
            [(most_bytes,)] = cursor.fetchall()
            if len(sql.encode()) + 1024 > most_bytes:
                raise TooManyKeys(
                    f"With its inputs the query takes {len(sql.encode()) >> 20} MiB, and the server of datasource "
                    f"'{self._query.datasource.name}' takes {most_bytes >> 20} MiB. Raise its max_allowed_packet, "
                    "or read both sides whole and join them."
                )
            # Each server has only some of them.
            for name, value in _NO_LIMITS.items():
                with suppress(pymysql.OperationalError, pymysql.InternalError):
                    cursor.execute(f"SET SESSION {name} = {value}")

    def _membership(self, placeholder: Placeholder, keys: Keys) -> str:
        if len(keys.values) == 0:
            return self._query.statement.membership([], placeholder.negated)
        probe, column = self._operand(placeholder)
        literals = self._literals(keys, probe, column)
        membership = self._query.statement.membership(literals, placeholder.negated)
        # Either server would compare JSON by its own rules, where a join compares its text.
        is_json = literals and probe and self._is_json(probe)
        return f" COLLATE {exact_collation(self._driver)} {membership}" if is_json else membership

    def _literals(self, keys: Keys, probe: str | None, column: pa.Field) -> list[str]:
        values = self._query.cast_keys(keys, column)
        if values.type == pa.string() and len(values) and column != _UUID_COLUMN:
            return self._texts(values.to_pylist(), probe)
        if getattr(values.type, "unit", None) == "ns":
            values = values.cast(pa.string())
        return [self._literal(value) for value in values.to_pylist() if _is_finite(value)]

    def _literal(self, value: object) -> str:
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        if isinstance(value, datetime) and value.tzinfo:
            value = self._zone.parameter(value)
        return str(self._driver.escape(value))

    def _texts(self, values: list[str], probe: str | None) -> list[str]:
        """One COLLATE decides for the whole list. A binary one keeps the index, if the column need not be converted."""
        charset = self._charset(probe) if probe else "utf8mb4"
        is_same_in_bytes = charset.startswith("utf8") or all(map(str.isascii, values))
        literals = list(map(self._driver.escape, values))
        if charset != "utf8mb4" and is_same_in_bytes:
            literals[0] = f"_binary {literals[0]} COLLATE `binary`"
        else:
            literals[0] += f" COLLATE {exact_collation(self._driver)}"
        return literals

    def _operand(self, placeholder: Placeholder) -> tuple[str | None, pa.Field]:
        """The query that describes it, and its type. That is null if the server cannot be made to tell."""
        for probe in operand_queries(self._query.statement, placeholder):
            try:
                return probe, _column(self._describe(probe)[0])
            except pymysql.DatabaseError as error:
                if is_from_client(error):
                    raise
        return None, pa.field("operand", pa.null())

    def _is_json(self, probe: str) -> bool:
        """MariaDB describes it as text, so there the function's name has to tell."""
        field = self._describe(probe)[0]
        is_extracted = re.search(r"(?i)\bSELECT json_(extract|query)\(", probe) and self._charset(probe) == "utf8mb4"
        return bool(field.type_code == FIELD_TYPE.JSON or is_extracted)

    def _charset(self, probe: str) -> str:
        """The driver knows only the ones that contain ASCII. Any other is compared as utf8mb4."""
        self._driver.query("SET character_set_results = NULL")
        number = self._describe(probe)[0].charsetnr
        self._driver.query("SET character_set_results = utf8mb4")
        try:
            name = str(charset_by_id(number).name)
        except KeyError:
            return "utf8mb4"
        return "utf8mb4" if name == "binary" else name


def _column(field: FieldDescriptorPacket) -> pa.Field:
    if origin(field) == Origin.UUID:
        return _UUID_COLUMN
    kind = known_type(field)
    if pa.types.is_null(kind) and field.type_code == FIELD_TYPE.LONGLONG:
        kind = pa.uint64()
    elif pa.types.is_null(kind) and field.type_code == FIELD_TYPE.NEWDECIMAL:
        kind = pa.decimal256(_WIDEST_DECIMAL, field.scale)
    return pa.field("operand", kind)


def _is_finite(value: object) -> bool:
    return not isinstance(value, float) or math.isfinite(value)
