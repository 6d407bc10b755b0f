"""sql nodes in the polars dialect."""
