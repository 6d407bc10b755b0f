"""Parquet artifacts and manifests: keys, writing, reading."""
