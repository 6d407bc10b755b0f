"""Multi-source queries as Dagster assets, stored as exact, per-tenant Parquet results."""
