"""What a column was in its database, where the stored type does not say and a combine needs to know.

The mark is in the Arrow field's metadata, so it is stored in the Parquet file. It changes no value.
"""

from enum import Enum

import pyarrow as pa

_KEY = b"nl2sql.origin"
# A uuid with or without its dashes, in either letter case.
UUID_TEXT = r"(?i)^\{?([0-9a-f]{8})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{4})-?([0-9a-f]{12})\}?$"


class Origin(Enum):
    PADDED = b"padded"  # text whose trailing spaces are no part of the value, as in char(n)
    UUID = b"uuid"  # text that spells a uuid, so that its letter case is no part of the value
    BOOLEAN = b"boolean"  # a boolean held as an integer, as in MySQL and SQLite
    TIMESTAMP_TEXT = b"timestamp text"  # text that spells a timestamp, as in SQLite
    LOCAL_TIME = b"local time"  # a timestamp with no zone that a combine worked out, and so is in the request's
    DECLARED_DECIMAL = b"declared decimal"  # a SQLite column that is this decimal if all its values fit; never stored
    DURATION = b"duration"  # a file's duration as ISO 8601 text, which SQL gets as an interval
    NUMBERS_IN_DOUBT = b"numbers in doubt"  # a file's text, such as 1.200, that spells two different numbers
    DATES_IN_DOUBT = b"dates in doubt"  # the same for dates, such as 03/04/2024
    NOT_IN_ORDER = b"not in order"  # text that is mostly numbers or dates, which would sort wrongly
    STORED_TIME = b"stored time"  # an instant that its database holds as a clock time in its stored_time_zone


def marked(field: pa.Field, origin: Origin | None) -> pa.Field:
    if origin is None:
        return field
    return field.with_metadata({**(field.metadata or {}), _KEY: origin.value})


def origin_of(field: pa.Field) -> Origin | None:
    """None for a column with no mark, or with one that only a later release knows."""
    mark = (field.metadata or {}).get(_KEY)
    return next((origin for origin in Origin if origin.value == mark), None)
