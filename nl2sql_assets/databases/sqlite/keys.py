"""Inputs as tables in memory, as a SQLite statement takes only so many parameters."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from itertools import islice

import pyarrow as pa

from nl2sql_assets.columns.key_casts import ANY_NUMBER, cast_keys, text_spellings, uuid_spellings
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.origins import Origin, marked, origin_of
from nl2sql_assets.databases.reader import Query
from nl2sql_assets.databases.sqlite.connection import Connection
from nl2sql_assets.databases.sqlite.declarations import declared_origin, stored_type
from nl2sql_assets.databases.sqlite.worker import Failure
from nl2sql_assets.sql.operands import operand_queries
from nl2sql_assets.sql.statement import Placeholder

_SLICE = 10_000


def key_tables(query: Query, driver: Connection) -> dict[Placeholder, str]:
    """Fill a table for each `IN :input`, and return the SQL that takes its place."""
    uses = {placeholder: keys for placeholder, keys in query.key_uses().items() if placeholder.membership}
    if uses:
        driver.call("write", "ATTACH ':memory:' AS nl2sql_inputs")
    written = {}
    for number, (placeholder, keys) in enumerate(uses.items()):
        arrays = _sought(query, keys, _operand(query, driver, placeholder))
        table = f"nl2sql_inputs.nl2sql_keys_{number}"
        driver.call("write", f"BEGIN; CREATE TABLE {table} (value)")
        values = _storable(arrays)
        while rows := [(value,) for value in islice(values, _SLICE)]:
            driver.call("write", f"INSERT INTO {table} VALUES (?)", rows)
        driver.call("write", "COMMIT")
        # The + takes away the table's affinity, which would keep the column's index from being used.
        select = f"SELECT +value COLLATE BINARY FROM {table}"
        written[placeholder] = query.statement.membership([select], placeholder.negated)
    return written


def _operand(query: Query, driver: Connection, placeholder: Placeholder) -> pa.Field:
    """Its type is null where it may hold values of any kind."""
    for probe in operand_queries(query.statement, placeholder):
        described = []
        with suppress(Failure):
            described = driver.call("describe", probe)
        for name, declaration in described:
            kind = stored_type(declaration) or pa.null()
            if kind == pa.binary():
                kind = pa.null()
            elif kind == pa.float64() and not re.search("REAL|FLOA|DOUB", declaration, re.IGNORECASE):
                # NUMERIC holds integers beside floats.
                kind = ANY_NUMBER
            return marked(pa.field(name, kind), declared_origin(declaration))
    return pa.field("operand", pa.null())


def _sought(query: Query, keys: Keys, column: pa.Field) -> list[pa.Array]:
    if len(keys.values) == 0:
        return []
    if pa.types.is_null(column.type):
        return _in_every_kind(keys)
    values = query.cast_keys(keys, column)
    return [uuid_spellings(values) if origin_of(column) == Origin.UUID else values]


def _in_every_kind(keys: Keys) -> list[pa.Array]:
    kind = keys.values.type
    if kind == pa.binary():
        return [keys.values]
    if pa.types.is_temporal(kind):
        return [text_spellings(keys)]
    other = ANY_NUMBER
    if kind == pa.string():
        other = pa.binary() if keys.origin == Origin.UUID else pa.int64()
    return [text_spellings(keys), cast_keys(keys, pa.field("operand", other)).values]


def _storable(arrays: list[pa.Array]) -> Iterator[object]:
    """Leaves out the numbers that SQLite cannot hold, as it would take them for their neighbours, or for NULL."""
    for array in arrays:
        for start in range(0, len(array), _SLICE):
            for value in array[start : start + _SLICE].to_pylist():
                if isinstance(value, Decimal):
                    yield from _exactly(value)
                elif not (isinstance(value, float) and math.isnan(value)):
                    yield value


def _exactly(number: Decimal) -> list[int | float]:
    if number == int(number) and -(2**63) <= number < 2**63:
        return [int(number)]
    return [float(number)] if number in (Decimal(repr(float(number))), Decimal(float(number))) else []
