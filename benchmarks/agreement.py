"""Prints how many cells of a Parquet file differ from the generated lineitem table, whatever their types."""

import sys

import polars as pl


def differing_cells(truth_path: str, path: str) -> int:
    truth = pl.read_parquet(truth_path)
    found = pl.read_parquet(path, columns=truth.columns).select(pl.all().ext.storage())
    # Through text, so that a float or an integer counts as right if it spells the right number.
    numbers = [name for name, kind in truth.schema.items() if kind.is_numeric()]
    truth, found = (rows.cast(pl.String).cast(dict.fromkeys(numbers, pl.Decimal(38, 20))) for rows in (truth, found))
    keys = ["l_orderkey", "l_linenumber"]
    return sum(truth.sort(keys).select(pl.col(c.name).ne_missing(c).sum() for c in found.sort(keys)).row(0))


if __name__ == "__main__":
    print(differing_cells(*sys.argv[1:]))
