"""Timestamps with no zone: which instants they are, and what happens where nobody has said."""

from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ
from nl2sql_assets.errors import CombineError


def is_utc(zone: str | None) -> bool:
    """A zone that has never had another offset has one without a date."""
    offset = ZoneInfo(zone or "UTC").utcoffset(None)
    return offset is not None and not offset


def is_instant(kind: pa.DataType) -> bool:
    return bool(getattr(kind, "tz", None))


def has_no_zone(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) and not is_instant(kind)


def as_instants(values: pa.Array, zone: str) -> pa.Array:
    """Clock times of the zone as instants, the earlier of two where the clocks went back. Text may have an offset.

    NULL where a value is no time at all.
    """
    local = _clock_times(values)
    instants = pc.assume_timezone(local, zone, ambiguous="earliest", nonexistent="latest")
    instants = instants.cast(pa.timestamp(local.type.unit, "UTC"))
    if pa.types.is_timestamp(values.type):
        return values if is_instant(values.type) else instants
    return pc.coalesce(instants, cast_exact(values, TIMESTAMPTZ))


def count_unclear(values: pa.Array, zone: str) -> int:
    """How many of the clock times the zone has had twice, or has skipped."""
    local = _clock_times(values)
    early, late = (pc.assume_timezone(local, zone, ambiguous=way, nonexistent=way) for way in ("earliest", "latest"))
    return int(pc.not_equal(early, late).true_count)


def as_clock_times(instants: pa.Array, zone: str) -> pa.Array:
    return pc.local_timestamp(instants.cast(pa.timestamp(instants.type.unit, zone)))


def zone_not_known(what: str, time_zone: str) -> CombineError:
    return CombineError(
        f"{what}, but has no time zone, and the request's is {time_zone}. Set stored_time_zone on its datasource to "
        "the zone in which it was written, such as UTC, and select the column as it is."
    )


def _clock_times(values: pa.Array) -> pa.Array:
    return values if has_no_zone(values.type) else cast_exact(values, TIMESTAMP)
