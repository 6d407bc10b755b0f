"""A sub-query's inputs, read from the artifacts of the sub-queries that it depends on."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.doubts import in_doubt, may_be_matched
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.origins import origin_of
from nl2sql_assets.errors import QueryError, TooManyKeys, nearest
from nl2sql_assets.project.plan import InputColumn, Plan, SubQuery
from nl2sql_assets.runtime.references import Reference
from nl2sql_assets.storage.artifacts.files import StoredFiles
from nl2sql_assets.storage.artifacts.models import ArtifactRef
from nl2sql_assets.streaming.stopping import raise_if_stopped

MAX_VALUES = 1_000_000
# For all inputs of one sub-query.
MAX_BYTES = 128_000_000
_NARROW_IT = "Narrow that sub-query, or read both whole and join them."


def read_inputs(files: StoredFiles, plan: Plan, node_id: str, upstream: Mapping[str, Reference]) -> dict[str, Keys]:
    sources = plan.sub_queries[node_id].input_columns()
    keys: dict[InputColumn, Keys] = {}
    for source in dict.fromkeys(sources.values()):
        room = MAX_BYTES - sum(each.values.nbytes for each in keys.values())
        artifact = upstream[source.node_id].artifact
        if artifact.row_count == 0 and plan.sub_queries[source.node_id].http:
            # An API that gave no record has not shown its columns.
            keys[source] = Keys(str(source))
        else:
            keys[source] = _keys(files, source, artifact, room)
    return {name: keys[source] for name, source in sources.items()}


def empty_inputs(query: SubQuery) -> dict[str, Keys]:
    """Enough to learn the sub-query's columns."""
    return {name: Keys(source) for name, source in query.inputs.items()}


def check_input_column(source: InputColumn, names: Collection[str]) -> None:
    if source.column not in names:
        raise QueryError(
            f"inputs names {source}, but '{source.node_id}' has no such column. {nearest(source.column, names)}"
        )


def without_keys(plan: Plan, data_references: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A sink reports the range of its keys, whose ends may be an input's values."""
    if not any(query.inputs for query in plan.sub_queries.values()):
        return data_references
    return [reference | {"key_range": {}} for reference in data_references]


def _keys(files: StoredFiles, source: InputColumn, artifact: ArtifactRef, room: int) -> Keys:
    check_input_column(source, artifact.columns)
    with files.parquet(artifact.uri, artifact.bytes) as file:
        field = file.schema.field(source.column)
        if pa.types.is_null(field.type):
            return Keys(str(source))
        if not may_be_matched(origin_of(field)):
            raise QueryError(in_doubt(source, origin_of(field)))
        if pa.types.is_list(field.type):
            raise QueryError(f"The input {source} is a {type_name(field.type)}. Select its items as rows.")
        arrays = (batch.column(source.column) for batch in file.batches(columns=[source.column]))
        values = _distinct(arrays, field.type, source, room)
    return Keys(str(source), values.sort(), origin_of(field))


def _distinct(arrays: Iterable[pa.Array], kind: pa.DataType, source: InputColumn, room: int) -> pa.Array:
    """Holds at most twice the limits, however many rows there are."""
    found = pa.array([], kind)
    pending: list[pa.Array] = []
    rows = size = 0
    for array in arrays:
        raise_if_stopped()
        pending.append(array.drop_null().unique())
        rows += len(pending[-1])
        size += pending[-1].nbytes
        if rows > MAX_VALUES or size > MAX_BYTES:
            found = _merged([found, *pending], source, room)
            pending, rows, size = [], 0, 0
    return _merged([found, *pending], source, room)


def _merged(arrays: list[pa.Array], source: InputColumn, room: int) -> pa.Array:
    values = pa.chunked_array(arrays).unique()
    if len(values) > MAX_VALUES:
        raise TooManyKeys(f"The input {source} has more than {MAX_VALUES:,} distinct values. {_NARROW_IT}")
    if values.nbytes > room:
        raise TooManyKeys(f"With {source}, the inputs take more than {MAX_BYTES // 10**6} MB. {_NARROW_IT}")
    return values
