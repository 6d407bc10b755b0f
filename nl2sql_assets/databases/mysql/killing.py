"""Ending our own session from another connection, and never anyone else's.

Behind a load balancer the other connection may reach another server, where our session's id is a stranger's. So the
session holds a lock with a name of its own, and is killed only where that lock is found.
"""

import socket
import threading
import uuid
from contextlib import suppress

import pymysql
import sqlalchemy as sa

from nl2sql_assets.databases.mysql.backend import is_from_client, open_connection

_TRIES = 12


class SessionKiller:
    def __init__(self, url: sa.URL, session: pymysql.Connection) -> None:
        self._url = url
        self._session = session
        self._lock_name = f"nl2sql-{uuid.uuid4().hex}"
        self._first_call = threading.Lock()
        self._has_tried = False
        try:
            session.query(f"DO GET_LOCK('{self._lock_name}', 0)")
        except pymysql.DatabaseError as error:
            # Some clusters have no such locks. There, hanging up has to do.
            if is_from_client(error):
                raise
            self._has_tried = True

    def kill(self) -> None:
        with self._first_call:
            if not self._has_tried:
                self._has_tried = True
                with suppress(pymysql.Error):
                    for _ in range(_TRIES):
                        if self._kill_if_ours():
                            break
            # Wakes the reading thread, also where the server is out of reach.
            if own_socket := self._session._sock:
                socket.socket.shutdown(own_socket, socket.SHUT_RDWR)

    def _kill_if_ours(self) -> bool:
        session_id = self._session.thread_id()
        with open_connection(self._url) as other, other.cursor() as cursor:
            cursor.execute("SELECT IS_USED_LOCK(%s)", [self._lock_name])
            if cursor.fetchone() != (session_id,):
                return False
            # Not KILL QUERY, which lets an interrupted SLEEP() return as if all were well.
            cursor.execute("KILL %s", [session_id])
            return True
