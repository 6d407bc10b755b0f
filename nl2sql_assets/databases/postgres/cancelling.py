"""Cancelling a query without stalling the process.

psycopg2's own `cancel` holds the GIL until the server answers, so one silent server would freeze every request.
This calls the same functions of libpq through ctypes, which lets other threads run.
"""

import ctypes
import weakref
from collections.abc import Callable

import psycopg2

# The driver's extension leads to the very libpq that it was linked with.
_LIBPQ = ctypes.CDLL(psycopg2._psycopg.__file__)


def canceller(connection: psycopg2.extensions.connection) -> Callable[[], None]:
    """A function that any thread may call, also after the connection is closed."""
    if not hasattr(_LIBPQ, "PQgetCancel"):
        # On Windows the extension does not export them.
        return connection.cancel
    _LIBPQ.PQgetCancel.restype = ctypes.c_void_p
    key = ctypes.c_void_p(_LIBPQ.PQgetCancel(ctypes.c_void_p(connection.pgconn_ptr)))

    def cancel() -> None:
        complaint = ctypes.create_string_buffer(256)
        _LIBPQ.PQcancel(key, complaint, len(complaint))

    weakref.finalize(cancel, _LIBPQ.PQfreeCancel, key).atexit = False
    return cancel
