"""A saved plan as a group of assets: one per sub-query, and the result."""

import warnings
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.defs.descriptions import describe_result, describe_sub_query, kind_of_datasource
from nl2sql_assets.orchestration.defs.fan_out import op_keys, sub_query_steps
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.metadata import warning_lines
from nl2sql_assets.orchestration.defs.names import CHECKS, IO_MANAGER, REQUEST_RESOURCE, RESULT, SUB_QUERY_TAG, Names
from nl2sql_assets.orchestration.defs.steps import StepOutput, reason_to_skip, result_step, sub_query_step
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan, SubQuery
from nl2sql_assets.runtime.dialects import dialect_of
from nl2sql_assets.runtime.fingerprints import combine_version, node_version
from nl2sql_assets.sql.lineage import named_columns, source_tables

# On the runs of a backfill that was started from a job.
_JOB_BACKFILL_TAG = "dagster/partition_set"


def plan_assets(location: Location, plan: Plan) -> list[dg.AssetsDefinition]:
    if plan.is_statement:
        return [_statement_asset(location, plan)]
    assets = [_sub_query_asset(location, plan, node_id) for node_id in plan.sub_queries]
    result = _asset(
        location,
        plan,
        RESULT,
        lambda context: result_step(context, location, plan),
        deps=[location.names.asset(plan.name, node_id) for node_id in plan.sub_queries],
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
        datasources |= {Names(project.config.name).source(path[0], path[1:]): path[0] for path in plan.table_paths}
        for query in plan.sub_queries.values():
            datasources |= dict.fromkeys(_source_keys(project, query), query.datasource)
            for table, column in named_columns(query.sql or "", dialect_of(project, None, query.datasource)):
                readers[Names(project.config.name).source(query.datasource, table)][column].add(plan.name)
    return [_source_asset(project, key, name, readers[key]) for key, name in datasources.items()]


def _source_asset(project: Project, key: dg.AssetKey, datasource: str, readers: Mapping[str, set[str]]) -> dg.AssetSpec:
    columns = [
        dg.TableColumn(column, "unknown", f"Read by {', '.join(f'`{name}`' for name in sorted(plan_names))}")
        for column, plan_names in readers.items()
    ]
    return dg.AssetSpec(
        key,
        description=f"Read from datasource `{datasource}`.",
        group_name=Names(project.config.name).of("sources"),
        kinds={kind_of_datasource(project, datasource)},
        metadata={"dagster/column_schema": dg.TableSchema(columns)} if columns else {},
    )


def broken_plan_asset(names: Names, name: str, problem: str) -> dg.AssetsDefinition:
    """Stands in for a plan that does not load, so that the UI says why."""

    @dg.asset(
        key=names.asset("broken_plans", name, RESULT),
        group_name=names.of("broken_plans"),
        description=f"This plan does not load. Mend it, then reload the definitions.\n\n    {problem}",
    )
    def broken() -> None:
        raise dg.Failure(problem, allow_retries=False)

    return broken


def _statement_asset(location: Location, plan: Plan) -> dg.AssetsDefinition:
    """One asset of several ops, as a statement is split anew for each request."""
    names = location.names
    key = names.asset(plan.name, RESULT)
    checks = _check_specs(names, key)
    outs = {"result": dg.Out(io_manager_key=names.of(IO_MANAGER), is_required=False)}
    outs |= {check.get_python_identifier(): dg.Out(dg.Nothing) for check in checks}

    @dg.op(out=outs, description="Writes the answer and the manifest.", **op_keys(location, plan, RESULT))
    def answer(context: dg.OpExecutionContext, extracted: Any) -> Iterator[Any]:
        yield from _materialized(
            context, location, plan, "result", lambda context: result_step(context, location, plan)
        )

    def statement(**tables: Any) -> dict[str, Any]:
        return dict(zip(outs, answer(sub_query_steps(location, plan, **tables)), strict=True))

    sources = dict.fromkeys(names.source(path[0], path[1:]) for path in plan.table_paths)
    graph = dg.graph(
        name=names.op(plan.name, "statement"),
        ins={f"table_{number}": dg.GraphIn() for number in range(len(sources))},
        out={name: dg.GraphOut() for name in outs},
    )(statement)
    return dg.AssetsDefinition.from_graph(
        graph,
        keys_by_input_name={f"table_{number}": source for number, source in enumerate(sources)},
        keys_by_output_name={"result": key},
        partitions_def=names.partitions,
        group_name=names.of(plan.name),
        descriptions_by_output_name={"result": describe_result(plan)},
        code_versions_by_output_name={"result": combine_version(plan)[:12]},
        check_specs=checks,
    )


def _sub_query_asset(location: Location, plan: Plan, node_id: str) -> dg.AssetsDefinition:
    project, query = location.workspace.project, plan.sub_queries[node_id]
    return _asset(
        location,
        plan,
        node_id,
        lambda context: sub_query_step(context, location, plan, node_id),
        deps=[*_source_keys(project, query), *(location.names.asset(plan.name, name) for name in plan.inputs(node_id))],
        description=describe_sub_query(query),
        code_version=node_version(plan, node_id)[:12],
        kinds={kind_of_datasource(project, query.datasource), "parquet"},
    )


def _source_keys(project: Project, query: SubQuery) -> list[dg.AssetKey]:
    tables = source_tables(query.sql, dialect_of(project, None, query.datasource)) if query.sql else [("api",)]
    return [Names(project.config.name).source(query.datasource, table) for table in tables]


def _asset(
    location: Location,
    plan: Plan,
    node_id: str,
    step: Callable[[dg.OpExecutionContext], StepOutput],
    *,
    deps: list[dg.AssetKey],
    **spec: Any,
) -> dg.AssetsDefinition:
    names = location.names
    key = names.asset(plan.name, node_id)
    out = dg.AssetOut(
        key=key, io_manager_key=names.of(IO_MANAGER), group_name=names.of(plan.name), is_required=False, **spec
    )

    @dg.multi_asset(
        name=names.op(plan.name, node_id),
        outs={"artifact": out},
        deps=deps,
        partitions_def=names.partitions,
        check_specs=_check_specs(names, key),
        required_resource_keys={names.of(REQUEST_RESOURCE)},
        op_tags={**location.op_tags(plan.name), SUB_QUERY_TAG: node_id},
    )
    def materialize(context: dg.AssetExecutionContext) -> Iterator[dg.Output[StepOutput | None] | dg.AssetCheckResult]:
        yield from _materialized(context.op_execution_context, location, plan, "artifact", step)

    return materialize


def _materialized(
    context: dg.OpExecutionContext,
    location: Location,
    plan: Plan,
    output_name: str,
    step: Callable[[dg.OpExecutionContext], StepOutput],
) -> Iterator[dg.Output[StepOutput | None] | dg.AssetCheckResult]:
    if reason := reason_to_skip(location.workspace.project, plan, context.run):
        context.log.info(reason)
        if _JOB_BACKFILL_TAG in context.run.tags:
            key = context.asset_key_for_output(output_name)
            context.log_event(dg.AssetObservation(key, reason, {"skipped": reason}, context.partition_key))
        else:
            # Dagster fails a backfill of assets unless each partition gets a materialization.
            yield dg.Output(None, output_name, {"skipped": reason, "dagster/row_count": 0})
        yield from (location.check_result(check_name=name, passed=True, description=reason) for name in CHECKS)
        return
    output = step(context)
    yield dg.Output(output, output_name)
    warn = dg.AssetCheckSeverity.WARN
    yield location.check_result(check_name="not_truncated", passed=not output.truncated, severity=warn)
    found = {"warnings": warning_lines(output.warnings)} if output.warnings else {}
    yield location.check_result(check_name="no_warnings", passed=not found, severity=warn, metadata=found)


def _check_specs(names: Names, key: dg.AssetKey) -> list[dg.AssetCheckSpec]:
    with warnings.catch_warnings():
        # Checks by partition are a preview in Dagster; without them one tenant's check would hide another's.
        warnings.simplefilter("ignore", dg.PreviewWarning)
        return [
            dg.AssetCheckSpec(name, asset=key, description=text, partitions_def=names.partitions)
            for name, text in CHECKS.items()
        ]
