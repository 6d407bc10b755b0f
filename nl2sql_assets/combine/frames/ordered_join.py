"""A join that keeps its inputs' order, and goes part by part through the disk when it would exceed the budget.

polars spills sorts and groupings itself, but keeps a join's whole lookup side in memory.
"""

import tempfile
from collections.abc import Iterable, Sequence
from math import ceil
from pathlib import Path

import polars as pl

from nl2sql_assets.combine.frames.memory import Budget
from nl2sql_assets.project.plan import JoinKind

# Room for a lookup table or a sort, as a multiple of its rows' size.
_OVERHEAD = 3
_MOST_PARTS = 128
_LEFT_ROW, _RIGHT_ROW = "left_row", "right_row"


def ordered_join(
    left: pl.LazyFrame,
    right: pl.LazyFrame,
    keys: Sequence[str],
    how: JoinKind,
    budget: Budget | None,
    *,
    nulls_equal: bool = False,
) -> pl.LazyFrame:
    """In the left rows' order, then the unmatched right rows. Only the keys may have the same name on both sides."""

    def joined(ours: pl.LazyFrame, theirs: pl.LazyFrame) -> pl.LazyFrame:
        return ours.join(theirs, keys, how, nulls_equal=nulls_equal, coalesce=True, maintain_order="left_right")

    if budget is None or (count := _parts_needed(right, budget)) < 2:
        return joined(left, right)
    by_key = pl.struct(keys).hash() % count
    left_parts = _split(left.with_row_index(_LEFT_ROW), by_key, count, budget)
    right_parts = _split(right.with_row_index(_RIGHT_ROW), by_key, count, budget)
    shuffled = spilled(map(joined, left_parts, right_parts), budget.spill_folder)
    return _sorted(shuffled, [_LEFT_ROW] if how in ("semi", "anti") else [_LEFT_ROW, _RIGHT_ROW], budget)


def _sorted(rows: pl.LazyFrame, numbers: list[str], budget: Budget) -> pl.LazyFrame:
    """Range by range. One sort of everything, or merge_sorted, takes several times the memory."""

    def end_of(place: pl.Expr) -> int:
        return int(rows.select(place.max().fill_null(0)).collect(engine="streaming").item()) + 1

    place = pl.col(_LEFT_ROW).cast(pl.Int64)
    if _RIGHT_ROW in numbers:
        place = place.fill_null(pl.col(_RIGHT_ROW).cast(pl.Int64) + end_of(place))
    count = max(_parts_needed(rows, budget), 1)
    ranges = _split(rows, place * count // end_of(place), count, budget)
    return spilled((part.sort(numbers, nulls_last=True).drop(numbers) for part in ranges), budget.spill_folder)


def _parts_needed(rows: pl.LazyFrame, budget: Budget) -> int:
    size = sum(chunk.estimated_size() for chunk in rows.collect_batches(engine="streaming"))
    return min(ceil(size * _OVERHEAD / budget.bytes), _MOST_PARTS)


def _split(rows: pl.LazyFrame, part_number: pl.Expr, count: int, budget: Budget) -> list[pl.LazyFrame]:
    folder = Path(tempfile.mkdtemp(dir=budget.spill_folder))
    _spill(rows, pl.PartitionBy(folder, key=part_number.alias("part"), include_key=False))
    parts = (sorted((folder / f"part={number}").glob("*")) for number in range(count))
    return [_scan(files) if files else rows.clear() for files in parts]


def spilled(parts: Iterable[pl.LazyFrame], spill_folder: Path) -> pl.LazyFrame:
    """Their concatenation, on disk. Each part is computed only after the one before has left memory."""
    folder, files = Path(tempfile.mkdtemp(dir=spill_folder)), []
    for number, part in enumerate(parts):
        files.append(folder / str(number))
        _spill(part, files[-1])
    return _scan(files)


def _spill(rows: pl.LazyFrame, destination: Path | pl.PartitionBy) -> None:
    rows.sink_ipc(destination, compression="lz4", record_batch_size=4096, mkdir=True)


def _scan(files: list[Path]) -> pl.LazyFrame:
    return pl.scan_ipc(files, glob=False, hive_partitioning=False)
