"""Connecting to MySQL and MariaDB, always with PyMySQL: exact reading rests on its raw bytes."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import pymysql
import sqlalchemy as sa

from nl2sql_assets.databases.backend import CONNECT_SECONDS, Backend

if TYPE_CHECKING:
    from nl2sql_assets.databases.reader import Query, Reader


class MySqlBackend(Backend):
    def resolve(self, url: sa.URL, folder: Path) -> sa.URL:
        return url.set(drivername="mysql+pymysql")

    def engine_options(self, url: sa.URL, writable: bool) -> dict[str, object]:
        return {"creator": partial(open_connection, url)}

    def reader(self, query: "Query") -> "Reader":
        from nl2sql_assets.databases.mysql.packets import MySqlPacketReader, MySqlReader

        return MySqlPacketReader(query) if query.datasource.settings.fast_path else MySqlReader(query)


def open_connection(url: sa.URL) -> pymysql.Connection:
    _, arguments = url.get_dialect()(dbapi=pymysql).create_connect_args(url)  # type: ignore[call-arg]
    return pymysql.connect(**{"connect_timeout": CONNECT_SECONDS, **arguments, "charset": "utf8mb4"})
