"""One reading of an incremental sub-query: where it starts, which of its rows are new, and how far it has come."""

import math
import time
from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import type_name
from nl2sql_assets.columns.origins import Origin, origin_of
from nl2sql_assets.columns.zones import as_clock_times
from nl2sql_assets.errors import QueryError, nearest
from nl2sql_assets.runtime import lookback
from nl2sql_assets.runtime.dialects import backend_of, statement_for
from nl2sql_assets.runtime.fingerprints import address_of
from nl2sql_assets.runtime.lookback import DAY, HOUR, WIDEST_OFFSET, NewRows, Window, is_day, is_time, position
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.runtime.watermarks import advances_of, decoded, encoded, holds, stored_watermarks
from nl2sql_assets.storage.artifacts.parquet import ParquetReader
from nl2sql_assets.storage.state.watermarks import Advance, Watermarks
from nl2sql_assets.streaming.stopping import raise_if_stopped

_LOOKBACK_SECONDS = 600
_ORDERED_TYPES = ("int", "float", "decimal", "text", "date", "timestamp", "null")


def check_watermark_column(column: str, schema: pa.Schema) -> None:
    if column not in schema.names:
        raise QueryError(f"incremental names '{column}', which is not a column. {nearest(column, schema.names)}")
    kind = type_name(schema.field(column).type)
    if not kind.startswith(_ORDERED_TYPES):
        raise QueryError(f"incremental names '{column}', a {kind}. Name a number, a date or a timestamp.")


def increment_of(request: Request, node_id: str) -> "Increment | None":
    """None unless the sub-query follows a watermark."""
    incremental = request.plan.sub_queries[node_id].incremental
    if incremental is None or incremental.parameter not in advances_of(request):
        return None
    return Increment(request, node_id)


class Increment:
    """It starts from the watermark as it is now, which may have moved since the request was admitted."""

    def __init__(self, request: Request, node_id: str) -> None:
        self._request = request
        self._query = query = request.plan.sub_queries[node_id]
        assert query.incremental is not None
        self._spec = spec = query.incremental
        self._settings = request.project.written_datasource(request.caller, query.datasource).settings
        address = address_of(request.project, request.caller, query.datasource)
        mark = stored_watermarks(request.workspace, request.plan, request.tenant_id).get(spec.parameter)
        start = mark.request_id if mark else None
        ids = request.tenant_id, request.request_id, request.plan.name
        self._advance = Advance(*ids, spec.parameter, spec.column, start, address=address)
        self._default = request.plan.parameters[spec.parameter]
        self._value: Any = None
        self._window: Window | None = None
        self._pages: dict[object, NewRows] = {}
        if mark and holds(mark, spec.column, address):
            self._value = decoded(mark.value)
            highest = position(self._value)
            if highest is None:
                raise self._not_ordered()
            floor = self._floor_below(highest, self._value) if mark.floor is None else mark.floor
            self._window = Window(floor, highest, lookback.unpacked(mark.delivered) if mark.delivered else None)
            self._window = replace(self._window, passes_below=self._asked_for_below())

    @property
    def parameters(self) -> dict[str, object]:
        """For this sub-query alone. The rest of the plan has the watermark itself."""
        return {self._spec.parameter: self._bound()}

    def new_in_page(self, table: object, page: pa.RecordBatch) -> pa.RecordBatch:
        """For a rule's sink, which cannot wait for the last row."""
        if self._window is None or self._spec.column not in page.schema.names:
            return page
        if table not in self._pages:
            self._pages[table] = NewRows(self._window)
        return page.filter(self._pages[table].mask(page, self._positions(page)))

    def new_rows(self, rows: ParquetReader) -> Iterator[pa.RecordBatch] | None:
        """None if all are new. Notes where the watermark goes if the request is published."""
        masks = []
        if rows.row_count:
            check_watermark_column(self._spec.column, rows.schema)
            new = NewRows(self._window) if self._window else None
            masks = [new.mask(batch, self._positions(batch)) for batch in rows.batches()] if new else []
        count = sum(mask.true_count for mask in masks) if self._window else rows.row_count
        if not count and rows.row_count:
            self._refuse_a_used_up_limit(rows.row_count)
        advance = self._reached(rows) if count else self._advance
        Watermarks(self._request.workspace.state, self._request.tenant_id).save([advance])
        return None if count == rows.row_count else _filtered(rows, masks)

    def _bound(self) -> object:
        if self._window is None or self._window.floor == -math.inf:
            return self._default
        is_text = isinstance(self._value, str) and self._query.sql is not None and self._settings.adapter is None
        is_text |= backend_of(self._request.project, self._request.tenant_id, self._query.datasource) == "sqlite"
        bound = lookback.bound_below(self._window.floor, self._value, is_compared_as_text=is_text)
        # What lies before the default was never asked for.
        default, ours = position(self._default), position(bound)
        is_comparable = default is not None and is_time(self._default) == is_time(bound)
        return self._default if is_comparable and (ours or 0) < (default or 0) <= self._window.floor else bound

    def _asked_for_below(self) -> float:
        """SQL with a margin of its own gets older rows than we can vouch for. To upsert them again does no harm."""
        modes = {sink.mode for _, sink in self._request.plan.sinks()}
        bound = self._bound()
        if modes != {"upsert"} or (place := position(bound)) is None:
            return -math.inf
        return place - WIDEST_OFFSET if isinstance(bound, str) else place

    def _reached(self, rows: ParquetReader) -> Advance:
        value, highest, highest_so_far = self._peaks(rows)
        old = self._window
        if value is None and old is None:
            return self._advance
        floor = old.floor if old else -math.inf
        if value is not None and highest_so_far > -math.inf:
            floor = max(floor, self._floor_below(highest_so_far, value))
        if (
            old is None
            and (default := position(self._default)) is not None
            and is_time(self._default) == is_time(value)
        ):
            floor = max(floor, min(default, highest))
        hashes = array("q")
        for batch in rows.batches():
            raise_if_stopped()
            hashes.extend(
                lookback.row_hashes(batch.filter(pc.greater_equal(self._positions(batch), floor).fill_null(True)))
            )
        if old and highest < old.highest:
            # The reading has not come as far as earlier ones did, so their last rows may be read yet.
            hashes.extend((Counter(old.hashes or ()) - Counter(hashes)).elements())
            value = self._value
        delivered = lookback.packed(pa.array(hashes, pa.int64()))
        return replace(self._advance, reached=encoded(value), floor=floor, delivered=delivered)

    def _peaks(self, rows: ParquetReader) -> tuple[object, float, float]:
        """The highest value and its position, and the highest position that is not in the future."""
        value, highest, highest_so_far = None, -math.inf, -math.inf
        for batch in rows.batches(columns=[self._spec.column]):
            values, places = self._values(batch), self._positions(batch)
            if (peak := pc.max(places).as_py()) is None:
                continue
            if peak >= highest:
                value, highest = _as_parameter(values.filter(pc.equal(places, peak))), peak
            if is_time(value):
                # One mistyped year must not hide all rows until then.
                is_zoned = isinstance(value, datetime) and value.tzinfo
                places = places.filter(pc.less_equal(places, time.time() * 10**6 + (0 if is_zoned else WIDEST_OFFSET)))
            if (peak := pc.max(places).as_py()) is not None:
                highest_so_far = max(highest_so_far, peak)
        if value is not None and self._value is not None and is_time(value) != is_time(self._value):
            raise QueryError(
                f"The column '{self._spec.column}' has another type than its watermark. "
                "Start again with 'nl2sql-assets watermarks --reset'."
            )
        return value, highest, highest_so_far

    def _floor_below(self, place: float, like: object) -> float:
        given = self._spec.lookback
        if not is_time(like):
            return place - (given or 0)
        if is_day(like):
            return place - (DAY if given is None else math.ceil(given * 10**6 / DAY) * DAY)
        floor = place - (_LOOKBACK_SECONDS if given is None else given) * 10**6
        zone = self._settings.stored_time_zone or self._request.caller.time_zone
        is_clock_time = isinstance(like, str) or (isinstance(like, datetime) and not like.tzinfo)
        # When the clocks go back, later rows have earlier times.
        return floor - HOUR if zone and is_clock_time and _is_repeated(place, zone) else floor

    def _values(self, batch: pa.RecordBatch) -> pa.Array:
        """As the source will compare them."""
        values = batch[self._spec.column]
        if origin_of(batch.schema.field(self._spec.column)) == Origin.STORED_TIME:
            return as_clock_times(values, self._settings.stored_time_zone or "UTC")
        return values

    def _positions(self, batch: pa.RecordBatch) -> pa.Array:
        try:
            return lookback.positions(self._values(batch))
        except lookback.NotOrdered:
            raise self._not_ordered() from None

    def _not_ordered(self) -> QueryError:
        return QueryError(
            f"incremental names '{self._spec.column}', which holds a value that is neither a number nor an ISO 8601 "
            "time, so nothing tells which rows are new. Name another column, or leave such values out."
        )

    def _refuse_a_used_up_limit(self, count: int) -> None:
        request, query = self._request, self._query
        tree = query.sql and statement_for(request.project, request.tenant_id, query.datasource, query.sql).tree
        limit = tree.args.get("limit") if isinstance(tree, exp.Query) else None
        if limit is not None and limit.expression == exp.Literal.number(count):
            raise QueryError(
                f"All {count} rows within the LIMIT were delivered before, so no later row can be reached. "
                "Raise or remove the LIMIT, or lower incremental.lookback."
            )


def _as_parameter(equal_peaks: pa.Array) -> object:
    """Several large numbers can have one position."""
    if pa.types.is_timestamp(equal_peaks.type):
        equal_peaks = equal_peaks.cast(pa.timestamp("us", equal_peaks.type.tz), safe=False)
    return pc.max(equal_peaks).as_py()


def _is_repeated(place: float, zone: str) -> bool:
    clock = lookback.moment_at(place).replace(tzinfo=ZoneInfo(zone))
    return clock.utcoffset() - clock.replace(fold=1).utcoffset() > timedelta()  # type: ignore[operator]


def _filtered(rows: ParquetReader, masks: list[pa.Array]) -> Iterator[pa.RecordBatch]:
    yield empty_batch(rows.schema)
    for batch, mask in zip(rows.batches(), masks, strict=True):
        yield batch.filter(mask)
