"""Rows and columns of text, as a CSV file and a sheet both have them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.sources.files.header import Header


@dataclass
class Cells:
    header: Header
    # Each call goes through the rows below the header once more.
    batches: Callable[[], Iterator[pa.RecordBatch]]
    # Excel puts semicolons between the cells where the comma is the decimal mark.
    suggests_decimal_comma: bool = False
    is_sheet: bool = False
    # The places of a sheet's columns in which all numbers are number cells, and of those in which none is.
    number_columns: Collection[int] = ()
    text_columns: Collection[int] = ()
    # How many columns at the end come from the names of folders.
    added: int = 0


def trimmed(cells: pa.Array) -> pa.Array:
    """NULL where a cell is blank."""
    texts = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(texts, ""), None, texts)


def all_match(values: pa.Array, pattern: str) -> bool:
    return not pc.match_substring_regex(values, f"^(?:{pattern})$").false_count


def without_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    is_filled = (pc.not_equal(pc.utf8_trim_whitespace(column), "").fill_null(False) for column in batch.columns)
    first = next(is_filled)
    if not first.false_count:
        return batch
    return batch.filter(reduce(pc.or_, is_filled, first))
