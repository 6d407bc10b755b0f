"""A node's columns, and the mistakes in its SQL, from its inputs' columns alone."""

from collections.abc import Mapping

import pyarrow as pa

from nl2sql_assets.columns.from_duckdb import result_batches
from nl2sql_assets.columns.names import unique_names
from nl2sql_assets.combine.job import Settings, Step
from nl2sql_assets.combine.sql.failures import is_mistaken_name
from nl2sql_assets.combine.sql.marks import lasting_marks
from nl2sql_assets.combine.sql.query import Query
from nl2sql_assets.combine.sql.views import create_view, nulls_like
from nl2sql_assets.errors import CombineError
from nl2sql_assets.sql.duckdb_statement import DuckDbStatement, duckdb_statement
from nl2sql_assets.sql.duckdb_tree import empty_database, quoted

_STAND_INS = (pa.null(), pa.float64(), pa.string(), pa.date32())
# As text, these would be refused by SQL that can use them once they are DuckDB's own.
_STORED_AS_TEXT = ("INTERVAL", "STRUCT", "TUPLE", "MAP", "UNION", "VARIANT", "BIT", "BIGNUM", "ENUM", "TIME WITH")


def bind(step: Step, schemas: Mapping[str, pa.Schema], settings: Settings) -> pa.Schema | None:
    """None if only the rows can tell."""
    statement = duckdb_statement(step.node.sql or "")
    inputs = {name: schemas[name] for name in step.inputs}
    if statement.parsed.pivots_on_rows or not all(schema.names for schema in inputs.values()):
        return None
    if not any(pa.null() in schema.types for schema in inputs.values()):
        return _result(statement, inputs, pa.null(), settings)
    # Several types are tried for the open ones, and a column of the result has a type only where two agree.
    results = []
    for stand_in in _STAND_INS:
        try:
            results.append(_result(statement, inputs, stand_in, settings))
        except CombineError as error:
            if is_mistaken_name(error):
                raise
        if len(results) == 2:
            return pa.schema(field if field in list(results[1]) else _untyped(field) for field in results[0])
    return pa.schema(map(_untyped, results[0])) if results else None


def _result(
    statement: DuckDbStatement, inputs: Mapping[str, pa.Schema], stand_in: pa.DataType, settings: Settings
) -> pa.Schema:
    with empty_database() as connection:
        for name, schema in inputs.items():
            types = [stand_in if kind == pa.null() else kind for kind in schema.types]
            connection.register(f"{name} rows", pa.schema((str(n), kind) for n, kind in enumerate(types)).empty_table())
            create_view(connection, name, schema, quoted(f"{name} rows"))
        query = Query(connection, statement, settings, {name: lasting_marks(schema) for name, schema in inputs.items()})
        _, relation, written_names = query.bind()
        names, _ = unique_names(written_names)
        schema = next(result_batches(connection.sql(nulls_like(relation)), names, query.marks(names))).schema
        is_own = [any(word in str(kind) for word in _STORED_AS_TEXT) for kind in relation.types]
        return pa.schema(_untyped(field) if own else field for field, own in zip(schema, is_own, strict=True))


def _untyped(field: pa.Field) -> pa.Field:
    return pa.field(field.name, pa.null())
