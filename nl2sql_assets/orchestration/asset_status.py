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

from nl2sql_assets.project.plan import ADHOC

_MATERIALIZATION = dg.DagsterEventType.ASSET_MATERIALIZATION.value
_RUNS_AT_ONCE = 500


def unmaterialize(instance: dg.DagsterInstance, run_ids: Collection[str]) -> None:
    """Our assets no longer count these runs' events, which stay in the runs' own logs."""
    remaining = iter(run_ids)
    while some := list(islice(remaining, _RUNS_AT_ONCE)):
        with _storage(instance).index_transaction() as connection:
            of_runs = sa.select(events.c.asset_key, events.c.step_key).where(events.c.run_id.in_(some)).distinct()
            keys = {key for key, step_key in connection.execute(of_runs) if key and _is_ours(key, step_key)}
            theirs = sa.and_(events.c.run_id.in_(some), events.c.asset_key.in_(keys))
            connection.execute(
                event_tags.delete().where(event_tags.c.event_id.in_(sa.select(events.c.id).where(theirs)))
            )
            connection.execute(events.update().where(theirs).values(asset_key=None, partition=None))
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


def _is_ours(stored_key: str, step_key: str | None) -> bool:
    """A run in a merged code location may have made the user's own assets too."""
    path = json.loads(stored_key)
    if len(path) != 2 or step_key is None:
        return False
    plan_name, _ = path
    # Any step of a plan may report one of its sub-queries.
    return step_key.startswith((f"{plan_name}__", f"_{plan_name}__")) or plan_name == ADHOC == step_key.split("_")[0]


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
