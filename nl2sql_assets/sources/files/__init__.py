"""A folder of files as a datasource. Each file becomes a typed table, which DuckDB then queries."""
