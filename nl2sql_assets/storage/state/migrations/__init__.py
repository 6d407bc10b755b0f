"""Creating the state database's tables, and bringing an earlier release's up to date.

Each step is a module with `upgrade(op)`, which gets Alembic's operations. The version is the one row of
`state_version`, where every release looks for it. Alembic's own version table and its `env.py` are not used: Dagster
may have that table in the same database, and `env.py` works through globals that Dagster's threads use too.
"""

from importlib import import_module

import sqlalchemy as sa

from nl2sql_assets.errors import StoreError
from nl2sql_assets.storage.state import tables

# By the version that each leads to.
_STEPS = {2: "v2_status_and_store_index", 3: "v3_callers_and_deliveries"}
VERSION = max(_STEPS)
_ADVISORY_LOCK = 0x6E6C3273


def is_up_to_date(connection: sa.Connection) -> bool:
    try:
        return _version(connection) == VERSION
    except sa.exc.DBAPIError:
        # Most likely there are no tables yet. Any other cause fails again in `migrate`.
        return False


def migrate(connection: sa.Connection) -> None:
    """All or nothing, within the caller's transaction. On SQLite, that must hold the write lock."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_ADVISORY_LOCK)))
    if not sa.inspect(connection).has_table(tables.version.name):
        tables.metadata.create_all(connection)
        connection.execute(tables.version.insert().values(version=VERSION))
    for version in range(_version(connection) + 1, VERSION + 1):
        _upgrade_to(version, connection)


def _upgrade_to(version: int, connection: sa.Connection) -> None:
    # Alembic is slow to import, and is needed once in a database's life.
    from alembic.migration import MigrationContext
    from alembic.operations import Operations

    step = import_module(f"{__name__}.{_STEPS[version]}")
    step.upgrade(Operations(MigrationContext.configure(connection)))
    connection.execute(tables.version.update().values(version=version))


def _version(connection: sa.Connection) -> int:
    found: int = connection.execute(tables.version.select()).scalar_one()
    if found > VERSION:
        raise StoreError(
            f"The state database has version {found}, and this release knows {VERSION}. Upgrade nl2sql-assets."
        )
    return found
