"""Pooled connections for Dagster's PostgreSQL storage, which otherwise opens one for every query."""

import os
from functools import cache

import sqlalchemy as sa


@cache
def _engine(url: str) -> sa.Engine:
    """One for the whole process, since a Celery worker opens the instance anew for each step."""
    engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", pool_size=2, max_overflow=-1, pool_pre_ping=True)
    # A forked child must not talk through its parent's sockets.
    os.register_at_fork(after_in_child=lambda: engine.dispose(close=False))
    return engine


def pool_connections(storage: object) -> None:
    """Does nothing to a storage of another kind, or to one that logs in with short-lived tokens."""
    url = getattr(storage, "postgres_url", None)
    if url is not None and getattr(storage, "_token_provider", None) is None:
        storage._engine = _engine(url)  # type: ignore[attr-defined]
