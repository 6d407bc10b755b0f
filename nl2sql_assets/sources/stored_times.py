"""A datasource's `stored_time_zone`: its tables' timestamps without a zone become instants as they are read."""

from collections.abc import Callable
from contextlib import closing
from functools import cache

import pyarrow as pa

from nl2sql_assets.columns.casts import misfits
from nl2sql_assets.columns.names import TIMESTAMPTZ, ColumnWarning
from nl2sql_assets.columns.origins import Origin, marked, origin_of
from nl2sql_assets.columns.variants import UNFIT, parts, variant
from nl2sql_assets.columns.zones import as_instants, count_unclear, has_no_zone, is_instant
from nl2sql_assets.errors import QueryError
from nl2sql_assets.sources.protocol import Outlets, Reading, Source
from nl2sql_assets.streaming.batches import Batches

_UNCLEAR = (
    "Some of its times are in an hour that {} has repeated or skipped. "
    "A repeated one is taken as the earlier, and a skipped one as the end of that hour."
)


class InStoredZone:
    """A source whose columns are converted if they are a table's own, or are given `types: timestamptz`."""

    def __init__(self, source: Source, reading: Reading, is_tables_own: Callable[[str], bool]) -> None:
        self._source = source
        self._types = reading.query.types
        self._zone = str(reading.datasource.settings.stored_time_zone)
        self._is_tables_own = cache(is_tables_own)

    def columns(self) -> pa.Schema | None:
        schema = self._source.columns()
        if schema is None:
            return None
        return pa.schema(pa.field(each.name, TIMESTAMPTZ) if self._converts(each) else each for each in schema)

    def read(self, outlets: Outlets) -> Batches:
        with closing(self._source.read(outlets)) as batches:
            for batch in batches:
                yield with_instants(batch, self._zone, self._converts, outlets.report.warnings)

    def _converts(self, field: pa.Field) -> bool:
        if field.name in self._types:
            return self._types[field.name] == "timestamptz" and not is_instant(field.type)
        is_timestamp = any(has_no_zone(part.type) for _, part in parts(pa.nulls(0, field.type)))
        return (is_timestamp or origin_of(field) == Origin.TIMESTAMP_TEXT) and self._is_tables_own(field.name)


def with_instants(
    batch: pa.RecordBatch, zone: str, converts: Callable[[pa.Field], bool], warnings: list[ColumnWarning]
) -> pa.RecordBatch:
    for place, field in enumerate(batch.schema):
        if not converts(field):
            continue
        values = batch[place]
        instants = as_instants(values, zone)
        if (unfit := dict(parts(values)).get(UNFIT)) is not None:
            instants = variant({"value": instants, UNFIT: unfit})
        elif misfits(values, instants).true_count:
            raise QueryError(
                f"Column '{field.name}' holds a value that is no ISO 8601 time, so stored_time_zone cannot apply. "
                f"Correct it, or give the sub-query types: {{{field.name}: text}}."
            )
        unclear = ColumnWarning("unclear_hour", field.name, _UNCLEAR.format(zone))
        if unclear not in warnings and count_unclear(values, zone):
            warnings.append(unclear)
        batch = batch.set_column(place, marked(pa.field(field.name, instants.type), Origin.STORED_TIME), instants)
    return batch
