"""Which kind of source serves a datasource."""

from functools import partial

from nl2sql_assets.databases.connections import datasource_url, parser_dialect
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.sources.protocol import Reading, Source
from nl2sql_assets.sources.stored_times import InStoredZone
from nl2sql_assets.sql.passed_through import is_tables_own
from nl2sql_assets.sql.statement import shared_statement


def source_for(reading: Reading) -> Source:
    source = _of_its_kind(reading)
    if reading.datasource.settings.stored_time_zone is None:
        return source
    return InStoredZone(source, reading, partial(_is_tables_own, reading))


def source_version(reading: Reading) -> str | None:
    """Differs once the source has changed, where that can be told without reading it."""
    if reading.datasource.settings.files is None:
        return None
    from nl2sql_assets.sources.files.source import FileSource

    return FileSource(reading).version()


def _is_tables_own(reading: Reading, column: str) -> bool:
    """What SQL has worked out may be in any zone. A file's own columns are converted before its SQL sees them."""
    settings = reading.datasource.settings
    if settings.url is None:
        return settings.files is None
    dialect = parser_dialect(datasource_url(reading.datasource).get_backend_name())
    return is_tables_own(shared_statement(reading.query.sql or "", dialect), column)


def _of_its_kind(reading: Reading) -> Source:
    # Each kind is imported when it is used, so that a run loads only the libraries that it needs.
    if isinstance(reading.query, TableQuery) and reading.query.scans:
        return _with_no_guard(reading, reading.query)
    if reading.query.http is not None:
        from nl2sql_assets.sources.http.source import HttpSource

        return HttpSource(reading)
    if reading.datasource.settings.files is not None:
        from nl2sql_assets.sources.files.source import FileSource

        return FileSource(reading)
    from nl2sql_assets.sources.sql.source import SqlSource

    return SqlSource(reading)


def _with_no_guard(reading: Reading, query: TableQuery) -> Source:
    if reading.datasource.settings.base_url is not None:
        from nl2sql_assets.sources.http.tables import ApiTableSource

        return ApiTableSource(reading, query)
    if reading.datasource.settings.url is not None:
        from nl2sql_assets.sources.warehouses.source import WarehouseSource

        return WarehouseSource(reading, query)
    from nl2sql_assets.sources.answers import AnswerSource

    return AnswerSource(reading, query)
