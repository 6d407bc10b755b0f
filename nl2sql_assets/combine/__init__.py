"""Combine nodes, as one lazy polars plan."""
