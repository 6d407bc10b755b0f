"""Stored rows as the lists of a page."""

from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.intake import from_arrow
from nl2sql_assets.columns.spelling import json_values


def json_rows(batch: pa.RecordBatch) -> list[list[Any]]:
    columns = [json_values(from_arrow(column)) for column in batch.columns]
    return list(map(list, zip(*columns, strict=True)))
