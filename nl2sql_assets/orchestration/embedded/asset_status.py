"""Keeping what the UI says of assets true after the fact: once rows are purged, or the viewer has moved.

Dagster's open-source storage has no call for either, so this edits its tables.
"""

import json
from collections.abc import Collection
from itertools import islice
from typing import cast

import dagster as dg
import sqlalchemy as sa
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable as checks
from dagster._core.storage.event_log.schema import AssetEventTagsTable as event_tags
from dagster._core.storage.event_log.schema import AssetKeyTable as assets
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as events

from nl2sql_assets.orchestration.defs.ownership import Ownership

_MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION.value
_RUNS_AT_ONCE = 200


def unmaterialize(instance: dg.DagsterInstance, ownership: Ownership, run_ids: Collection[str]) -> None:
    """Our assets no longer count these runs' events, which stay in the runs' own logs."""
    remaining = iter(run_ids)
    while some := list(islice(remaining, _RUNS_AT_ONCE)):
        keys = _our_keys(_storage(instance), ownership, some)
        with _storage(instance).index_transaction() as connection:
            going = sa.and_(events.c.run_id.in_(some), events.c.asset_key.in_(keys))
            connection.execute(
                event_tags.delete().where(event_tags.c.event_id.in_(sa.select(events.c.id).where(going)))
            )
            connection.execute(events.update().where(going).values(asset_key=None, partition=None))
            connection.execute(checks.delete().where(checks.c.run_id.in_(some), checks.c.asset_key.in_(keys)))
            for key in keys:
                _recount(connection, key)


def move_links(instance: dg.DagsterInstance, old_address: str, new_address: str) -> None:
    """Point the links of earlier materializations at the viewer's new address."""
    # As they start in an event's JSON.
    old, new = (json.dumps(f"{address.rstrip('/')}/requests/")[:-1] for address in (old_address, new_address))
    with _storage(instance).index_transaction() as connection:
        moved = events.update().values(event=sa.func.replace(events.c.event, old, new))
        connection.execute(moved.where(events.c.dagster_event_type == _MATERIALIZATION))
        latest = sa.func.replace(assets.c.last_materialization, old, new)
        connection.execute(assets.update().values(last_materialization=latest))


def _our_keys(storage: SqlEventLogStorage, ownership: Ownership, run_ids: Collection[str]) -> set[str]:
    """A run in a merged code location may have made the user's own assets too."""
    of_runs = sa.select(events.c.run_id, events.c.step_key, events.c.asset_key).where(events.c.run_id.in_(run_ids))
    with storage.index_connection() as connection:
        rows = connection.execute(of_runs.where(events.c.asset_key.is_not(None)).distinct()).all()
    return {key for run_id, step_key, key in rows if ownership.ops_by_run_id(run_id).has_step_of_ours(step_key or "")}


def _recount(connection: sa.Connection, key: str) -> None:
    """Dagster keeps each asset's latest materialization, and its partitions' states, beside the events."""
    latest = sa.select(events.c.id, events.c.event).filter_by(asset_key=key, dagster_event_type=_MATERIALIZATION)
    values: dict[str, str | None] = {"last_materialization": None, "last_run_id": None, "cached_status_data": None}
    if row := connection.execute(latest.order_by(events.c.id.desc()).limit(1)).first():
        entry = dg.deserialize_value(row.event, dg.EventLogEntry)
        values["last_materialization"] = dg.serialize_value(dg.EventLogRecord(row.id, entry))
        values["last_run_id"] = entry.run_id
    connection.execute(assets.update().filter_by(asset_key=key).values(values))


def _storage(instance: dg.DagsterInstance) -> SqlEventLogStorage:
    return cast(SqlEventLogStorage, instance.event_log_storage)
