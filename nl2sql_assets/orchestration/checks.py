"""The asset checks of every sub-query and result."""

import warnings
from collections.abc import Iterator
from datetime import UTC
from functools import lru_cache

import dagster as dg
import sqlalchemy as sa
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)
from dagster._core.execution.context.system import StepExecutionContext
from dagster._core.storage.event_log import SqlEventLogStorage
from dagster._core.storage.event_log.schema import SqlEventLogStorageTable as events

from nl2sql_assets.orchestration.metadata import warning_lines
from nl2sql_assets.orchestration.names import CHECKS
from nl2sql_assets.orchestration.partitions import tenant_partitions
from nl2sql_assets.orchestration.steps import StepOutput

_MATERIALIZATION_IN_RUN = (
    sa.select(events.c.id, events.c.timestamp)
    .filter_by(run_id=sa.bindparam("run"), asset_key=sa.bindparam("key"))
    .filter_by(dagster_event_type=dg.DagsterEventType.ASSET_MATERIALIZATION.value)
    .order_by(events.c.id.desc())
    .limit(1)
)


def check_specs(key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings():
        # Checks by partition are a preview in Dagster; without them one tenant's check would hide another's.
        warnings.simplefilter("ignore", dg.PreviewWarning)
        return [
            dg.AssetCheckSpec(name, asset=key, description=text, partitions_def=tenant_partitions)
            for name, text in CHECKS.items()
        ]


def check_results(output: StepOutput) -> Iterator[dg.AssetCheckResult]:
    warn = dg.AssetCheckSeverity.WARN
    yield _OfThisRun(check_name="not_truncated", passed=not output.truncated, severity=warn)
    found = {"warnings": warning_lines(output.warnings)} if output.warnings else {}
    yield _OfThisRun(check_name="no_warnings", passed=not output.warnings, severity=warn, metadata=found)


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
