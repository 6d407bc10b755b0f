"""DuckDB files, through the SQLAlchemy dialect that the user installs."""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from nl2sql_assets.databases.backend import Backend, in_project

if TYPE_CHECKING:
    from nl2sql_assets.databases.reader import Query, Reader

# :memory:, or an address such as md:name or s3://bucket/key.
_NO_FILE = re.compile(r"$|:|\w{2,}:")


class DuckDbBackend(Backend):
    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        return url.set(database=in_project(str(url.database), folder)) if self.file(url) else url

    def file(self, url: sa.URL) -> Path | None:
        return None if _NO_FILE.match(url.database or "") else Path(str(url.database))

    def reader(self, query: "Query") -> "Reader":
        from nl2sql_assets.databases.other import OtherReader

        reader = OtherReader(query)
        # Its own default is the machine's zone.
        if query.datasource.time_zone or "timezone" not in map(str.lower, query.url.query):
            reader.connection.execute(sa.text("SET TimeZone = :zone"), {"zone": query.datasource.time_zone or "UTC"})
        return reader
