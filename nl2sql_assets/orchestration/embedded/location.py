"""The definitions as this package's own commands run them: with our executor, and with lighter events."""

from collections.abc import Mapping, Sequence
from datetime import UTC
from functools import lru_cache
from typing import Any

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.execution.context.system import StepExecutionContext
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as events

from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.embedded.executor import executor
from nl2sql_assets.orchestration.embedded.internals import report_event
from nl2sql_assets.project.plan import Plan

_MATERIALIZATION_IN_RUN = (
    sa.select(events.c.id, events.c.timestamp)
    .filter_by(run_id=sa.bindparam("run"), asset_key=sa.bindparam("key"))
    .filter_by(dagster_event_type=dg.DagsterEventType.ASSET_MATERIALIZATION.value)
    .order_by(events.c.id.desc())
    .limit(1)
)


class _OfThisRun(dg.AssetCheckResult):
    """Dagster would tie a check to the tenant's latest materialization, which may be another request's."""

    def _get_target_materialization_data(
        self, step_context: StepExecutionContext, check_key: dg.AssetCheckKey
    ) -> Target | None:
        storage, run_id = step_context.instance.event_log_storage, step_context.run_id
        if not isinstance(storage, SqlEventLogStorage):
            return super()._get_target_materialization_data(step_context, check_key)
        return _materialization_in_run(storage, run_id, check_key.asset_key)


# Dagster asks twice for each check.
@lru_cache(maxsize=32)
def _materialization_in_run(storage: SqlEventLogStorage, run_id: str, key: dg.AssetKey) -> Target | None:
    with storage.index_connection() as connection:
        found = connection.execute(_MATERIALIZATION_IN_RUN, {"run": run_id, "key": key.to_string()}).first()
    if found is None:
        return None
    return Target(storage_id=found.id, run_id=run_id, timestamp=found.timestamp.replace(tzinfo=UTC).timestamp())


class EmbeddedLocation(Location):
    check_result = _OfThisRun

    def executor(self, plans: Sequence[Plan] | None) -> dg.ExecutorDefinition:
        return executor(self, plans or [])

    def report(self, context: dg.OpExecutionContext, message: str, fields: Mapping[str, Any]) -> None:
        step_key = str(context.op_handle)
        if mapping_key := context.get_mapping_key():
            step_key += f"[{mapping_key}]"
        shown = {**fields, "result": dg.MetadataValue.json(fields["result"])}
        report_event(context.instance, context.run, step_key, message, shown)
