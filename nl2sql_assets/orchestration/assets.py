"""A saved plan as a group of assets: one per sub-query, and the result."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.checks import check_results, check_specs
from nl2sql_assets.orchestration.descriptions import describe_result, describe_sub_query, kind_of_datasource
from nl2sql_assets.orchestration.names import (
    IO_MANAGER,
    PLAN_TAG,
    REQUEST_RESOURCE,
    RESULT,
    SUB_QUERY_TAG,
    op_name,
    source_key,
    sub_query_key,
)
from nl2sql_assets.orchestration.partitions import tenant_partitions
from nl2sql_assets.orchestration.steps import StepOutput, result_step, sub_query_step
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan, SubQuery
from nl2sql_assets.runtime.dialects import dialect_of
from nl2sql_assets.runtime.fingerprints import combine_version, node_version
from nl2sql_assets.sql.lineage import named_columns, source_tables


def plan_assets(project: Project, plan: Plan) -> list[dg.AssetsDefinition]:
    assets = [_sub_query_asset(project, plan, node_id) for node_id in plan.sub_queries]
    result = _asset(
        plan,
        RESULT,
        lambda context: result_step(context, plan),
        deps=[sub_query_key(plan.name, node_id) for node_id in plan.sub_queries],
        description=describe_result(plan),
        code_version=combine_version(plan)[:12],
        kinds={"duckdb", "parquet"} if plan.combine else {"parquet"},
    )
    return [*assets, result]


def source_assets(project: Project, plans: Sequence[Plan]) -> list[dg.AssetSpec]:
    """The tables and APIs that the plans read, each once, with the columns that their SQL names."""
    datasources: dict[dg.AssetKey, str] = {}
    # By source and column, the plans that read it.
    readers: dict[dg.AssetKey, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for plan in plans:
        for query in plan.sub_queries.values():
            datasources |= dict.fromkeys(_source_keys(project, query), query.datasource)
            for table, column in named_columns(query.sql or "", dialect_of(project, None, query.datasource)):
                readers[source_key(query.datasource, table)][column].add(plan.name)
    return [_source_asset(project, key, name, readers[key]) for key, name in datasources.items()]


def _source_asset(project: Project, key: dg.AssetKey, datasource: str, readers: Mapping[str, set[str]]) -> dg.AssetSpec:
    columns = [
        dg.TableColumn(column, "unknown", f"Read by {', '.join(f'`{name}`' for name in sorted(plan_names))}")
        for column, plan_names in readers.items()
    ]
    return dg.AssetSpec(
        key,
        description=f"Read from datasource `{datasource}`.",
        group_name="sources",
        kinds={kind_of_datasource(project, datasource)},
        metadata={"dagster/column_schema": dg.TableSchema(columns)} if columns else {},
    )


def broken_plan_asset(name: str, problem: str) -> dg.AssetsDefinition:
    """Stands in for a plan that does not load, so that the UI says why."""

    @dg.asset(
        key=["broken_plans", name, RESULT],
        group_name="broken_plans",
        description=f"This plan does not load. Mend it, then reload the definitions.\n\n    {problem}",
    )
    def broken() -> None:
        raise dg.Failure(problem, allow_retries=False)

    return broken


def _sub_query_asset(project: Project, plan: Plan, node_id: str) -> dg.AssetsDefinition:
    query = plan.sub_queries[node_id]
    return _asset(
        plan,
        node_id,
        lambda context: sub_query_step(context, plan, node_id),
        deps=[*_source_keys(project, query), *(sub_query_key(plan.name, name) for name in plan.inputs(node_id))],
        description=describe_sub_query(query),
        code_version=node_version(plan, node_id)[:12],
        kinds={kind_of_datasource(project, query.datasource), "parquet"},
    )


def _source_keys(project: Project, query: SubQuery) -> list[dg.AssetKey]:
    tables = source_tables(query.sql, dialect_of(project, None, query.datasource)) if query.sql else [("api",)]
    return [source_key(query.datasource, table) for table in tables]


def _asset(
    plan: Plan,
    node_id: str,
    step: Callable[[dg.OpExecutionContext], StepOutput],
    *,
    deps: list[dg.AssetKey],
    **spec: Any,
) -> dg.AssetsDefinition:
    key = sub_query_key(plan.name, node_id)

    @dg.multi_asset(
        name=op_name(plan.name, node_id),
        outs={"artifact": dg.AssetOut(key=key, io_manager_key=IO_MANAGER, group_name=plan.name, **spec)},
        deps=deps,
        partitions_def=tenant_partitions,
        check_specs=check_specs(key),
        required_resource_keys={REQUEST_RESOURCE},
        op_tags={PLAN_TAG: plan.name, SUB_QUERY_TAG: node_id},
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.Output[StepOutput] | dg.AssetCheckResult]:
        output = step(context.op_execution_context)
        yield dg.Output(output, "artifact")
        yield from check_results(output)

    return materialize
