"""Checks that span the config, a plan, its SQL, the path template and the store."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager

from sqlglot import exp

from nl2sql_assets.errors import ConfigError, PlanError, nearest
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import DatasourceConfig
from nl2sql_assets.project.datasource import allows_adhoc, kind_of
from nl2sql_assets.project.document import Document, KeyPath
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.dialects import statement_for
from nl2sql_assets.sources.sql.visibility import check_sql
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.statement import Statement
from nl2sql_assets.storage.artifacts.template import PathTemplate, sub_query_metadata


def eligible_tenants(project: Project, plan: Plan, tenants: Iterable[str]) -> list[str]:
    """The tenants that the plan lists, or else those of `tenants` that are given every datasource that it uses."""
    if plan.tenants:
        return list(filter(project.has_tenant, plan.tenants))
    return [tenant_id for tenant_id in tenants if may_run(project, plan, tenant_id)]


def is_for(project: Project, plan: Plan, tenant_id: str) -> bool:
    if plan.tenants is not None:
        return tenant_id in plan.tenants
    return project.has_tenant(tenant_id) and may_run(project, plan, tenant_id)


def may_run(project: Project, plan: Plan, tenant_id: str) -> bool:
    if plan.tenants is not None and tenant_id not in plan.tenants:
        return False
    return all(project.datasource_settings(tenant_id, name) for name in plan.datasources())


def check_plan(project: Project, plan: Plan) -> None:
    """What must hold whoever runs the plan."""
    error = plan.document.error
    for index, tenant_id in enumerate(plan.tenants or []):
        if tenant_id not in project.config.tenants and not project.has_tenant(tenant_id):
            offer = nearest(tenant_id, project.tenant_ids)
            raise error(("tenants", index), f"there is no tenant '{tenant_id}'. {offer}", operators_only=True)
    for at, name in _datasource_uses(plan):
        if name not in project.config.datasources:
            raise error(at, f"there is no datasource '{name}'. {nearest(name, project.config.datasources)}")
    for name, query in plan.sub_queries.items():
        if query.sql is not None:
            with _placed(plan.document, ("sub_queries", name, "sql")):
                statement = statement_for(project, None, query.datasource, query.sql)
                if query.incremental:
                    _refuse_a_computed_watermark(statement, query.incremental.column)
    template = PathTemplate(project.config.results.path_template)
    keys = {template.result_key("t", "r", node_id).lower(): node_id for node_id in plan.terminals()}
    for name in plan.sub_queries:
        key = template.render(sub_query_metadata("t", "r", plan, name)).lower()
        if keys.setdefault(key, name) != name:
            raise error(("sub_queries", name), f"results.path_template gives it the key of '{keys[key]}'. Rename one.")


def check_plan_for(project: Project, plan: Plan, caller: Caller, parameters: Collection[str]) -> None:
    """What must hold for this tenant to run the plan with parameters of these names."""
    tenant_id, error = caller.tenant_id, plan.document.error
    if plan.tenants is not None and tenant_id not in plan.tenants:
        raise error(("tenants",), f"the plan is not for tenant '{tenant_id}'. Add it here, or choose one of these.")
    known = {*parameters, RESERVED}
    for name, query in plan.sub_queries.items():
        at: KeyPath = ("sub_queries", name)
        settings = _usable(project, plan, tenant_id, query.datasource, (*at, "datasource"))
        wanted = "sql" if query.sql is not None else "http"
        if kind_of(settings) != wanted:
            raise error((*at, wanted), f"datasource '{query.datasource}' takes {kind_of(settings)} sub-queries.")
        if query.sql is not None:
            with _placed(plan.document, (*at, "sql")):
                statement = statement_for(project, tenant_id, query.datasource, query.sql)
                _check_parameters(statement, {*known, *query.inputs})
                _check_visibility(project, caller, query.datasource, query.sql)
        else:
            from nl2sql_assets.sources.http.checks import check_http

            for inner, problem in check_http(query, parameters):
                raise error((*at, *inner), problem)
    if plan.sql is not None:
        with _placed(plan.document, ("sql",)):
            _check_parameters(duckdb_statement(plan.sql), known)
    for name, node in plan.combine.items():
        if node.sql is not None:
            with _placed(plan.document, ("combine", name, "sql")):
                _check_parameters(duckdb_statement(node.sql), known)
    for at, sink in plan.sinks():
        if not _usable(project, plan, tenant_id, sink.datasource, (*at, "datasource")).writable:
            raise error(
                (*at, "datasource"),
                f"'{sink.datasource}' is not writable. Set writable: true on it.",
                operators_only=True,
            )
        if not sink.stamp and (other := _sharer(project, tenant_id, sink.datasource)):
            raise error(
                (*at, "stamp"),
                f"unstamped rows need a datasource that one tenant uses, and '{other}' uses this one too. "
                "Limit it with tenants:, or remove stamp: false.",
                operators_only=True,
            )


def check_untrusted(project: Project, plan: Plan, caller: Caller) -> None:
    """What must hold for a plan that a tenant sends. A saved plan is the operator's, whoever asks for it."""
    if not (caller.untrusted and plan.is_adhoc):
        return
    error = plan.document.error
    if plan.schedule is not None:
        raise error(("schedule",), "a plan that is sent here cannot have a schedule. Remove it.")
    for at, _ in plan.sinks():
        raise error(at, "a plan that is sent here cannot write to a table. Remove the sink.")
    usable = datasources_for_asking(project, caller)
    for node_id, query in plan.sub_queries.items():
        # The same words whether or not it exists, as a tenant must not learn of the others.
        if query.datasource not in usable:
            offer = nearest(query.datasource, usable)
            raise error(("sub_queries", node_id, "datasource"), f"there is no datasource '{query.datasource}'. {offer}")
        if query.http is not None:
            raise error(
                ("sub_queries", node_id, "http"),
                "a plan that is sent here cannot call an API. Name its table in a statement.",
            )
    if plan.tenants not in (None, [caller.tenant_id]):
        raise error(("tenants",), "a plan that is sent here is for its sender. Remove this key.")


def datasources_for_asking(project: Project, caller: Caller) -> list[str]:
    """Those that a plan from this tenant may read: they say what it sees, and allow ad-hoc plans."""
    names = []
    for name in project.config.datasources:
        settings = project.datasource_settings(caller.tenant_id, name)
        if settings is not None and settings.tables is not None and allows_adhoc(settings):
            names.append(name)
    return names


def _refuse_a_computed_watermark(statement: Statement, column: str) -> None:
    selected = statement.tree.selects if isinstance(statement.tree, exp.Select) else []
    for each in selected:
        is_meant = each.output_name.lower() == column.lower() and not each.find(exp.Subquery, exp.Window)
        if is_meant and each.find(exp.AggFunc):
            raise PlanError(
                f"the watermark '{column}' is an aggregate, so the rows that are read again would be "
                "counted again. Select the rows themselves, and aggregate in a combine."
            )


def _check_parameters(statement: Statement, known: Collection[str]) -> None:
    for name in statement.parameter_names:
        if name not in known:
            raise PlanError(f":{name} has no value. Give it a default under parameters. {nearest(name, known)}")


def _check_visibility(project: Project, caller: Caller, name: str, sql: str) -> None:
    try:
        datasource = project.datasource(caller, name)
    except ConfigError:
        # Its secrets may be known only to the worker, which checks the SQL before it runs it.
        return
    # SQL over files needs no such check, as it is given only what the tenant may see.
    if datasource.settings.files is None:
        check_sql(datasource, sql)


def _usable(project: Project, plan: Plan, tenant_id: str, name: str, at: KeyPath) -> DatasourceConfig:
    settings = project.datasource_settings(tenant_id, name)
    if settings is None:
        raise plan.document.error(
            at, f"tenant '{tenant_id}' is not given datasource '{name}'. See its tenants and url in nl2sql.yaml."
        )
    if plan.is_adhoc and not allows_adhoc(settings):
        raise plan.document.error(
            at, f"ad-hoc plans may not use '{name}'. Save the plan under plans/, or set allow_adhoc: true."
        )
    return settings


def _sharer(project: Project, tenant_id: str, name: str) -> str | None:
    """Another tenant whose datasource of this name is the same database."""
    urls = {
        each: getattr(project.datasource_settings(each, name), "url", None)
        for each in (tenant_id, *project.users_of(name))
    }
    return next((other for other, url in urls.items() if other != tenant_id and url == urls[tenant_id]), None)


def _datasource_uses(plan: Plan) -> Iterator[tuple[KeyPath, str]]:
    for path in [] if plan.is_adhoc else plan.table_paths:
        yield ("sql",), path[0]
    for name, query in plan.sub_queries.items():
        yield ("sub_queries", name, "datasource"), query.datasource
    for at, sink in plan.sinks():
        yield (*at, "datasource"), sink.datasource


@contextmanager
def _placed(document: Document, at: KeyPath) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise document.error(at, str(error), operators_only=not error.for_tenant) from None
