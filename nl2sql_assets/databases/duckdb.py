"""DuckDB files, through the SQLAlchemy dialect that the user installs."""

import re
from pathlib import Path

import sqlalchemy as sa

from nl2sql_assets.databases.backend import Backend, in_project

# :memory:, or an address such as md:name or s3://bucket/key.
_NO_FILE = re.compile(r"$|:|\w{2,}:")


class DuckDbBackend(Backend):
    reader = "other:DuckDbReader"

    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        return url.set(database=in_project(str(url.database), folder)) if self.file(url) else url

    def file(self, url: sa.URL) -> Path | None:
        return None if _NO_FILE.match(url.database or "") else Path(str(url.database))
