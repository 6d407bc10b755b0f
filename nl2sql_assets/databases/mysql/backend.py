"""Connecting to MySQL and MariaDB, always with PyMySQL: exact reading rests on its raw bytes."""

from functools import partial
from pathlib import Path

import pymysql
import sqlalchemy as sa
from pymysql.constants import CR, ER
from sqlalchemy.util import coerce_kw_type

from nl2sql_assets.databases.backend import CONNECT_SECONDS, Backend, url_option, with_files_in_project
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.databases.mysql import tls


class MySqlBackend(Backend):
    reader = "mysql.reader:MySqlReader"
    fast_reader = "mysql.packets:MySqlPacketReader"
    probe = "SELECT 1"
    dialect = Dialect(quotes="``", as_bytes="CAST({} AS BINARY)", like="bytes", as_number="CAST({} AS DECIMAL(20,0))")
    types = (
        ("bigint.*unsigned", "null", "int"),
        (r"(tiny|small|medium|big)?int\b", "int", "int"),
        ("year", "int", "other"),
        ("decimal", "null", "decimal"),
        ("float$", "float32", "float"),
        ("double$", "float", "float"),
        # With a stated size, the server compares them at that many places.
        ("float", "float32", "other"),
        ("double", "float", "other"),
        ("datetime", "timestamp", "timestamp"),
        ("date", "date", "date"),
        ("timestamp", "timestamptz", "instant"),
        (r"bit|(var)?binary|\w*blob|geom|(multi)?(point|linestring|polygon)|vector", "bytes", "other"),
        (r"(var)?char|\w*text|enum", "text", "text"),
    )

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        return with_files_in_project(url, tls.FILE_OPTIONS, folder).set(drivername="mysql+pymysql")

    def engine_options(self, url: sa.URL, writable: bool) -> dict[str, object]:
        return {"creator": partial(open_connection, url)}


def open_connection(url: sa.URL) -> pymysql.Connection:
    """The server compares a password's bytes. Its own clients send UTF-8, and PyMySQL's other users Latin-1."""
    password = url.password or url_option(url, "password") or ""
    try:
        return _connect(url, "utf-8")
    except pymysql.OperationalError as error:
        differs_in_latin_1 = not password.isascii() and max(password) <= "\xff"
        if error.args[0] != ER.ACCESS_DENIED_ERROR or not differs_in_latin_1:
            raise
    return _connect(url, "latin-1")


def exact_collation(connection: pymysql.Connection) -> str:
    """One that tells 'a' from 'A' and 'a ', which the defaults take for one."""
    return "utf8mb4_nopad_bin" if "MariaDB" in connection.get_server_info() else "utf8mb4_0900_bin"


def is_from_client(error: pymysql.Error) -> bool:
    """Such as a lost connection. Any other error is the server's answer to a statement."""
    return bool(CR.CR_ERROR_FIRST <= error.args[0] <= CR.CR_ERROR_LAST)


def _connect(url: sa.URL, password_encoding: str) -> pymysql.Connection:
    tls_options = {name: value for name in tls.OPTIONS if (value := url_option(url, name))}
    arguments = _arguments(url.difference_update_query([*tls.OPTIONS, "timezone"]))
    arguments["password"] = str(arguments.get("password", "")).encode(password_encoding)
    if tls.switch(tls_options, "ssl_disabled"):
        connection = pymysql.Connection(**arguments, ssl_disabled=True)
    elif tls_options.keys() - {"ssl_disabled"}:
        connection = pymysql.Connection(**arguments, ssl=tls.context_for(tls_options))
    elif arguments.keys() & {"read_default_file", "read_default_group"}:
        connection = pymysql.Connection(**arguments)
    else:
        # TLS if the server offers it, unchecked. That is the driver's default too, but for each connection it
        # would load all of the system's certificates and use none.
        connection = pymysql.Connection(**arguments, ssl_disabled=True)
        connection.ssl, connection.ctx = True, tls.context_for({})
    # The driver's connect_timeout does not cover a server that accepts the connection and then says nothing.
    read_timeout, connection._read_timeout = connection._read_timeout, connection.connect_timeout
    connection.connect()
    connection._read_timeout = read_timeout
    return connection


def _arguments(url: sa.URL) -> dict[str, object]:
    _, given = url.get_dialect()(dbapi=pymysql).create_connect_args(url)  # type: ignore[call-arg]
    arguments = {"connect_timeout": CONNECT_SECONDS, **given, "charset": "utf8mb4", "defer_connect": True}
    coerce_kw_type(arguments, "autocommit", bool)
    coerce_kw_type(arguments, "max_allowed_packet", int)
    return arguments
