"""join, union and compare, for every dialect, on lazy polars frames."""
