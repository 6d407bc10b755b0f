"""The settings of a sub-query's transaction. All are local to it, so a pooler passes none on to another client."""

import re

import psycopg2

from nl2sql_assets.columns.spelling import json_text
from nl2sql_assets.databases.connections import datasource_url
from nl2sql_assets.databases.postgres.backend import url_setting
from nl2sql_assets.databases.reader import Query
from nl2sql_assets.errors import ConfigError, SourceError
from nl2sql_assets.project.datasource import Datasource

# Values arrive as text, and these settle how it is spelled, whatever the server's defaults.
_FIXED = {
    "datestyle": "ISO, MDY",
    "intervalstyle": "iso_8601",
    "extra_float_digits": "3",
    "bytea_output": "hex",
    "standard_conforming_strings": "on",
}
_RESERVED = {*_FIXED, "timezone", "client_encoding", "transaction_read_only"}
# Has the server notice within a second that this process was killed. Only newer servers on Linux can.
_WATCH_CLIENT = """
    SELECT pg_catalog.set_config('client_connection_check_interval', '1000', true)
    WHERE pg_catalog.current_setting('client_connection_check_interval', true) IS NOT NULL
    AND pg_catalog.version() LIKE '%%linux%%'
"""
_SET_LOCALLY = "SELECT pg_catalog.set_config(%s, (%s)::text, true)"


def session_zone(query: Query) -> str:
    return query.datasource.time_zone or url_setting(query.url, "timezone") or "UTC"


def begin(cursor: psycopg2.extensions.cursor, query: Query) -> None:
    """Open the read-only transaction, with all its settings, in one round trip."""
    settings: dict[str, object] = {**_FIXED, "timezone": session_zone(query), "cursor_tuple_fraction": 1}
    if query.server_timeout:
        settings["statement_timeout"] = int(query.server_timeout * 1000)
    settings |= own_settings(query.datasource)
    statements = ["BEGIN READ ONLY", _WATCH_CLIENT, *[_SET_LOCALLY] * len(settings)]
    try:
        cursor.execute(";".join(statements), [part for setting in settings.items() for part in setting])
        return
    except (psycopg2.DataError, psycopg2.ProgrammingError, psycopg2.errors.CantChangeRuntimeParam) as error:
        reason = error.diag.message_primary or type(error).__name__
    for value in query.datasource.tenant_parameters.values():
        reason = reason.replace(f'"{value}"', '"***"')
    raise SourceError(
        f"Datasource '{query.datasource.name}' refused a setting: {reason}. Check its settings, its url and time_zone."
    )


def own_settings(datasource: Datasource) -> dict[str, object]:
    """The datasource's `settings`, with this tenant's values."""
    known = {**datasource.tenant_parameters, "tenant_id": datasource.tenant_id}
    settings: dict[str, object] = {}
    for name, written in datasource.settings.settings.items():
        about = f"The setting '{name}' of datasource '{datasource.name}'"
        if name.lower() in _RESERVED:
            raise ConfigError(f"{about} is one that exact reading rests on. Remove it; for the zone, use time_zone.")
        value: object = written
        if re.fullmatch(r":[A-Za-z_]\w*", written):
            value = known.get(written.removeprefix(":"))
        if value is None:
            raise ConfigError(f"{about} needs {written}, which this tenant lacks. Add it to the tenant's parameters.")
        settings[name] = json_text(value) if isinstance(value, dict) else value
    return settings


def choose_encoding(connection: psycopg2.extensions.connection, datasource: Datasource) -> None:
    """A SQL_ASCII database does not know what its bytes mean, so the URL may say. Any other converts to UTF-8."""
    declared = url_setting(datasource_url(datasource), "client_encoding") or "auto"
    if connection.get_parameter_status("server_encoding") != "SQL_ASCII" or declared.lower() in ("auto", "sql_ascii"):
        return
    try:
        connection.set_client_encoding(declared)
    except (LookupError, psycopg2.DataError):
        raise ConfigError(
            f"The client_encoding in the URL of datasource '{datasource.name}' is not known. "
            "Use one of PostgreSQL's names, such as latin1 or win1252."
        ) from None
