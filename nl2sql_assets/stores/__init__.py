"""Stores keep bytes under keys and know nothing of Parquet."""
