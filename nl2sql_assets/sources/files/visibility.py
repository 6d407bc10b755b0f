"""A datasource of files, for those who check it or describe its tables to a plan's author."""

from pathlib import Path

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.combine.job import Settings
from nl2sql_assets.errors import ConfigError, ConnectionLost, SourceError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.descriptions import TableDescription, described_column
from nl2sql_assets.sources.files.folder import access_errors, folder_of
from nl2sql_assets.sources.files.session import session_for
from nl2sql_assets.sources.files.tables import Tables


def check_folder(datasource: Datasource, *, connect: bool) -> None:
    folder = folder_of(datasource)
    if connect:
        with access_errors(datasource):
            folder.files()


def visible_files(datasource: Datasource, scratch: Path, memory_limit_mb: int | None) -> dict[str, TableDescription]:
    settings = Settings({}, datasource.time_zone or "UTC", memory_limit_mb=memory_limit_mb)
    with session_for(datasource, settings, scratch, "catalog") as session:
        tables = Tables(session)
        return {name: _describe(tables, name) for name in tables.names()}


def _describe(tables: Tables, name: str) -> TableDescription:
    """A table that cannot be read has no columns, and the reason as its description."""
    try:
        place = tables.find(name)
        schema, warnings = tables.describe(place)
    except ConnectionLost:
        raise
    except (SourceError, ConfigError) as error:
        reason = (
            str(error)
            if error.for_tenant
            else "It cannot be read. The operator finds the cause with `check --connect`."
        )
        return TableDescription(description=reason, columns=[], primary_key=[], foreign_keys=[])
    notes = {each.column: each.message for each in warnings}
    return TableDescription(
        description=tables.rule(place).description,
        columns=[
            described_column(field.name, type_name(field.type), notes.get(field.name), tables.rule(place))
            for field in schema
        ],
        primary_key=[],
        foreign_keys=[],
    )
