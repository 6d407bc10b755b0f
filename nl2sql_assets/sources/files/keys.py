"""An input's keys as values of what the SQL compares them with, so that they match what a join would match."""

import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.key_casts import cast_keys, in_zone_of
from nl2sql_assets.columns.keys import Keys, with_keys_as_lists
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.sql.binding import bind
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sources.files.job import step_of
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.duckdb_tree import empty_database
from nl2sql_assets.sql.edits import edited

# Nothing compares with this list's items, and DuckDB's refusal names the type of the other side.
_PROBE = [{"probe": 1}]
_REFUSAL = re.compile(r"Cannot compare values of type ([A-Z_ ]+(?:\(\d+,\d+\))?) and STRUCT\(probe")


class Bound(NamedTuple):
    sql: str
    settings: Settings
    warnings: list[ColumnWarning]


def with_keys_met(sql: str, schemas: Mapping[str, pa.Schema], settings: Settings) -> Bound:
    """The query, with a plain list for each parameter that holds keys."""
    sql, parameters, compared = _a_name_for_each_comparison(sql, settings.parameters)
    without_keys = {name: [] if isinstance(value, Keys) else value for name, value in parameters.items()}
    warnings = []
    for name, keys in compared.items():
        column = _other_side(sql, schemas, replace(settings, parameters=without_keys | {name: _PROBE}))
        if column is not None:
            cast = cast_keys(in_zone_of(keys, column, None, settings.time_zone), column)
            parameters[name] = Keys(keys.source, cast.values)
            warnings += cast.warnings
    return Bound(sql, replace(settings, parameters=with_keys_as_lists(parameters)), warnings)


def _a_name_for_each_comparison(
    sql: str, parameters: Mapping[str, object]
) -> tuple[str, dict[str, object], dict[str, Keys]]:
    """One input may be compared with columns of several types. Also gives the keys under each `IN :name`."""
    statement = duckdb_statement(sql)
    uses = Counter(placeholder.name for placeholder in statement.placeholders)
    edits, compared = [], {}
    for placeholder in statement.placeholders:
        name, keys = placeholder.name, parameters.get(placeholder.name)
        if not placeholder.membership or not isinstance(keys, Keys):
            continue
        if uses[name] > 1:
            name = f"{name}__at_{placeholder.start}"
            edits.append((placeholder.start, placeholder.end, f":{name}"))
        compared[name] = keys
    return edited(statement.text, edits), {**parameters, **compared}, compared


def _other_side(sql: str, schemas: Mapping[str, pa.Schema], probing: Settings) -> pa.Field | None:
    """None where DuckDB does not say. The keys then go in as they are."""
    try:
        bind(step_of(sql, schemas), {name: _with_no_open_type(schema) for name, schema in schemas.items()}, probing)
        return None
    except CombineError as error:
        refusal = _REFUSAL.search(str(error))
    if refusal is None:
        return None
    if refusal[1] == "UUID":
        return marked(pa.field("key", pa.string()), Origin.UUID)
    with empty_database() as connection:
        nothing = connection.sql(f"SELECT CAST(NULL AS {refusal[1]})").to_arrow_table()
    return pa.field("key", from_arrow(nothing[0].combine_chunks()).type)


def _with_no_open_type(schema: pa.Schema) -> pa.Schema:
    """Binding keeps its errors to itself while a column's type is open."""
    return pa.schema(field.with_type(pa.string()) if field.type == pa.null() else field for field in schema)
