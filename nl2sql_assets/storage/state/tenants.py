"""The tenants that only tokens have named, and the key that signs links."""

import secrets
from typing import Any

import sqlalchemy as sa

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.storage.state.database import StateDatabase
from nl2sql_assets.storage.state.tables import signing_keys, tenants


def seen_tenants(database: StateDatabase) -> list[str]:
    with database.reading() as connection:
        return list(connection.scalars(sa.select(tenants.c.tenant_id).order_by(tenants.c.folded_id)))


def note_tenant(database: StateDatabase, tenant_id: str) -> None:
    first = _first(database, tenants, tenant_id.lower(), tenant_id)
    if first != tenant_id:
        # A file system that ignores case would give them one folder.
        raise ConfigError(
            f"The tenant '{tenant_id}' differs only in case from '{first}'. Have the issuer spell it one way."
        )


def forget_tenant(database: StateDatabase, tenant_id: str) -> None:
    with database.transaction() as connection:
        connection.execute(tenants.delete().filter_by(tenant_id=tenant_id))


def signing_key(database: StateDatabase) -> bytes:
    """All services that share the database have the same."""
    return bytes(_first(database, signing_keys, "links", secrets.token_bytes(32)))


def _first(database: StateDatabase, table: sa.Table, key: str, value: Any) -> Any:
    """The value that was first given for the key, in a table of keys and values."""
    keys, values = table.columns
    query = sa.select(values).where(keys == key)
    with database.reading() as connection:
        if (found := connection.scalar(query)) is not None:
            return found
    with database.transaction() as connection:
        connection.execute(database.insert(table).values((key, value)).on_conflict_do_nothing())
        return connection.scalar(query)
