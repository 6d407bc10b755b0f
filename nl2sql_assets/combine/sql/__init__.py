"""sql nodes in the duckdb dialect."""
