"""The state database's tables, its version, and transactions on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from nl2sql_assets.databases.connections import connection_failure, create_engine
from nl2sql_assets.errors import StoreError

VERSION = 1
_CREATION_LOCK = 0x6E6C3273

tables = sa.MetaData()


def _request_key() -> list[sa.Column[str]]:
    return [sa.Column(name, sa.Text, primary_key=True) for name in ("tenant_id", "request_id")]


version = sa.Table("state_version", tables, sa.Column("version", sa.Integer, primary_key=True))
leases = sa.Table(
    "leases",
    tables,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("holder", sa.Text, nullable=False),
    sa.Column("machine", sa.Text, nullable=False),
    sa.Column("pid", sa.Integer, nullable=False),
    sa.Column("process_started", sa.Double, nullable=False),
    sa.Column("renewed_at", sa.Double, nullable=False),
)
requests = sa.Table(
    "requests",
    tables,
    *_request_key(),
    sa.Column("folded_id", sa.Text, nullable=False),
    sa.Column("plan", sa.Text, nullable=False),
    sa.Column("adhoc_plan", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("parameters", sa.Text, nullable=False),
    sa.Column("run_ids", sa.JSON, nullable=False),
    sa.Column("started_at", sa.Double, nullable=False),
    sa.Index("requests_by_folded_id", "tenant_id", "folded_id"),
)
artifacts = sa.Table(
    "artifacts",
    tables,
    *_request_key(),
    sa.Column("sub_query_id", sa.Text, primary_key=True),
    sa.Column("plan", sa.Text),
    sa.Column("fingerprint", sa.Text, nullable=False),
    sa.Column("extracted_at", sa.Double, nullable=False),
    sa.Column("recorded_at", sa.Double, nullable=False),
    sa.Column("reference", sa.JSON, nullable=False),
    sa.Index("artifacts_by_fingerprint", "tenant_id", "fingerprint", "extracted_at"),
    sa.Index("artifacts_by_plan", "tenant_id", "plan", "sub_query_id", "recorded_at"),
)
transient = sa.Table(
    "transient",
    tables,
    *_request_key(),
    sa.Column("sub_query_id", sa.Text, primary_key=True),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.Text, nullable=False),
)


class StateDatabase:
    def __init__(self, url: sa.URL) -> None:
        self._url = url
        self._engine = create_engine(url, writable=True)
        self._checked = False

    @contextmanager
    def transaction(self) -> Iterator[sa.Connection]:
        """Commits on leaving. A broken constraint is the caller's to handle; all else is a StoreError."""
        try:
            if not self._checked:
                self._create_or_check()
            with self._begin() as connection:
                yield connection
        except sa.exc.IntegrityError:
            raise
        except (sa.exc.SQLAlchemyError, OSError) as error:
            raise StoreError(
                f"The state database failed: {connection_failure(error, self._url)}. "
                "Check storage.state_url, and the disk's space and permissions."
            ) from None

    @contextmanager
    def _begin(self) -> Iterator[sa.Connection]:
        with self._engine.begin() as connection:
            if self._url.drivername == "sqlite":
                # A transaction that reads before it writes would otherwise fail, not wait, under contention.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def _create_or_check(self) -> None:
        if self._url.drivername == "sqlite":
            Path(str(self._url.database)).parent.mkdir(parents=True, exist_ok=True)
        with self._begin() as connection:
            if connection.dialect.name == "postgresql":
                connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
            if not sa.inspect(connection).has_table(version.name):
                tables.create_all(connection)
                connection.execute(version.insert().values(version=VERSION))
            found = connection.scalar(sa.select(version.c.version))
        if found != VERSION:
            raise StoreError(
                f"The state database has version {found}, and this release knows {VERSION}. Upgrade nl2sql-assets."
            )
        self._checked = True
