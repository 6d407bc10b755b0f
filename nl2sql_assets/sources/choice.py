"""Which kind of source serves a datasource."""

from nl2sql_assets.sources.protocol import Reading, Source


def source_for(reading: Reading) -> Source:
    # Each kind is imported when it is used, so that a run loads only the libraries that it needs.
    if reading.query.http is not None:
        from nl2sql_assets.sources.http.source import HttpSource

        return HttpSource(reading)
    if reading.datasource.settings.files is not None:
        from nl2sql_assets.sources.files.source import FileSource

        return FileSource(reading)
    from nl2sql_assets.sources.sql.source import SqlSource

    return SqlSource(reading)
