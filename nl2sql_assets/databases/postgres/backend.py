"""Connecting to PostgreSQL, always with psycopg2: exact reading rests on its raw text."""

import re
from functools import partial
from pathlib import Path

import psycopg2
import sqlalchemy as sa

from nl2sql_assets.databases.backend import CONNECT_SECONDS, Backend, url_option, with_files_in_project
from nl2sql_assets.databases.dialect import Dialect

_DEFAULTS = {
    "connect_timeout": CONNECT_SECONDS,
    "application_name": "nl2sql-assets",
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
_FILE_OPTIONS = ("sslcert", "sslkey", "sslcrl", "passfile")


class PostgresBackend(Backend):
    reader = "postgres.reader:PostgresReader"
    fast_reader = "postgres.copy:PostgresCopyReader"
    takes_settings = True
    probe = "SELECT 1"
    dialect = Dialect(
        as_bytes='{} COLLATE "C"',
        orders_text=True,
        as_number="CAST({} AS numeric)",
        as_double="CAST({} AS double precision)",
        has_nulls_last=True,
    )
    types = (
        ("anyarray", "null", "other"),
        ("(smallint|integer|bigint)$", "int", "int"),
        ("oid$", "int", "other"),
        ("numeric$", "null", "decimal"),
        ("real$", "float32", "float"),
        ("double precision$", "float", "float"),
        ("boolean$", "bool", "bool"),
        ("bytea$", "bytes", "other"),
        ("date$", "date", "date"),
        ("time without", "time", "other"),
        ("timestamp without", "timestamp", "timestamp"),
        ("timestamp with", "timestamptz", "instant"),
        ("uuid$", "text", "uuid"),
        ("(text|character|character varying|anyenum)$", "text", "text"),
    )
    text_forms = {"character$|anyenum": "CAST({} AS text)"}

    def parser_dialect(self, scheme: str) -> str:
        return "postgres"

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        if url_option(url, "sslrootcert") != "system":
            url = with_files_in_project(url, ["sslrootcert"], folder)
        return with_files_in_project(url, _FILE_OPTIONS, folder).set(drivername="postgresql+psycopg2")

    def engine_options(self, url: sa.URL, writable: bool) -> dict[str, object]:
        return {"creator": partial(open_connection, url), "use_native_hstore": False}


def open_connection(url: sa.URL) -> psycopg2.extensions.connection:
    _, arguments = url.get_dialect()().create_connect_args(url.difference_update_query(["timezone"]))
    return psycopg2.connect(**{**_DEFAULTS, **arguments, "client_encoding": "utf8"})


def url_setting(url: sa.URL, name: str) -> str | None:
    """A setting that the URL gives as `name=value`, or as `options=-c name=value`."""
    in_options = re.findall(rf"(?:^|\s)(?:-c\s*|--){name}=(\S+)", url_option(url, "options") or "", re.IGNORECASE)
    return url_option(url, name) or (in_options[-1] if in_options else None)
