"""Connections that have read the catalog, kept for a moment. A new session takes many times as long to read it."""

import os
import select
import threading
import time
from typing import NamedTuple

import psycopg2
import sqlalchemy as sa

from nl2sql_assets.databases.postgres.backend import open_connection

# From its opening, so that a changed account or a failover holds soon.
_LIFE_SECONDS = 10
_MOST_KEPT = 8


class Session(NamedTuple):
    connection: psycopg2.extensions.connection
    opened_at: float


_idle: dict[sa.URL, Session] = {}
_lock = threading.Lock()
os.register_at_fork(after_in_child=_idle.clear)


def new_session(url: sa.URL) -> Session:
    return Session(open_connection(url), time.monotonic())


def take_session(url: sa.URL) -> Session:
    with _lock:
        session = _idle.pop(url, None)
    if session is None:
        session = new_session(url)
        timer = threading.Timer(_LIFE_SECONDS, _close_if_idle, [url, session])
        timer.daemon = True
        timer.start()
    elif _has_news(session.connection):
        session.connection.close()
        return take_session(url)
    return session


def keep_session(url: sa.URL, session: Session) -> None:
    with _lock:
        if time.monotonic() - session.opened_at < _LIFE_SECONDS and url not in _idle and len(_idle) < _MOST_KEPT:
            _idle[url] = session
            return
    session.connection.close()


def _has_news(connection: psycopg2.extensions.connection) -> bool:
    """A server speaks to an idle client only to hang up."""
    poll = select.poll()
    poll.register(connection, select.POLLIN)
    return bool(poll.poll(0))


def _close_if_idle(url: sa.URL, session: Session) -> None:
    with _lock:
        if _idle.get(url) is session:
            _idle.pop(url).connection.close()
