"""Everything that `check` looks at, one finding each."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

from nl2sql_assets.databases.backend import backend_for
from nl2sql_assets.databases.connections import check_driver, connect, datasource_url
from nl2sql_assets.errors import ConfigError, Nl2sqlError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.definitions import check_key, check_view, declared_keys
from nl2sql_assets.runtime.executors import check_broker, check_execution
from nl2sql_assets.runtime.isolation import check_sub_queries, check_tables
from nl2sql_assets.runtime.validation import check_plan, check_plan_for, eligible_tenants
from nl2sql_assets.sources.custom import adapter_class, build_adapter
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.sql.visibility import check_policies, check_visibility
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.storage.retention.settings import probe_store
from nl2sql_assets.storage.workspace import Workspace


class Finding(NamedTuple):
    subject: str
    problem: Nl2sqlError | None


def findings(workspace: Workspace, *, connecting: bool) -> Iterator[Finding]:
    project = workspace.project
    yield finding("execution", partial(check_execution, workspace))
    files = project.plan_files()
    for name in files:
        yield finding(f"plan {name}", partial(_check_saved_plan, workspace, name, files, connecting))
    for name in project.views:
        yield finding(f"view {name}", partial(check_view, workspace, name, connecting))
    for at, written in declared_keys(project):
        yield finding(f"key {'.'.join(map(str, at))}", partial(check_key, workspace, at, written, connecting))
    for name in project.config.datasources:
        for subject, tenant_id in _versions_of(project, name).items():
            yield finding(subject, partial(_check_datasource, workspace, project.stand_in(tenant_id), name, connecting))
            tables = project.written_datasource(project.caller(tenant_id), name).settings.tables or {}
            for role in dict.fromkeys(role for rule in tables.values() for role in rule.roles or ()):
                caller = project.stand_in(tenant_id, role)
                yield finding(f"{subject} as {role}", partial(_check_datasource, workspace, caller, name, connecting))
    if connecting:
        yield finding("result store", partial(probe_store, workspace))
        if project.config.execution.executor == "celery":
            yield finding("broker", partial(check_broker, workspace))
        yield finding("state database", partial(workspace.leases.holder, "probe"))


def finding(subject: str, check: Callable[[], object]) -> Finding:
    try:
        check()
    except Nl2sqlError as problem:
        return Finding(subject, problem)
    return Finding(subject, None)


def _versions_of(project: Project, name: str) -> dict[str, str]:
    """The shared datasource, and each tenant's own version of it, with a tenant that uses it."""
    shared: dict[str, str] = {}
    own: dict[str, str] = {}
    for tenant_id in project.users_of(name):
        if name in project.tenant(tenant_id).datasources:
            own[f"datasource {name} of {tenant_id}"] = tenant_id
        else:
            # A server may know one zone and not another.
            zone = project.tenant(tenant_id).time_zone
            shared.setdefault(f"datasource {name} in {zone}" if zone else f"datasource {name}", tenant_id)
    return shared | own


def _check_saved_plan(workspace: Workspace, name: str, files: dict[str, list[Path]], connecting: bool) -> None:
    project = workspace.project
    plan = project.plan(name, files)
    check_plan(project, plan)
    for tenant_id in _tenants_to_check(project, plan):
        caller = project.stand_in(tenant_id)
        check_plan_for(project, plan, caller, {*plan.parameters, *caller.parameters})
        check_sub_queries(project, plan, caller)
        if plan.is_statement and connecting:
            from nl2sql_assets.runtime.statements import split_statement

            split_statement(workspace, plan, caller, {**plan.parameters, **project.fixed_parameters(caller)})
        for query in plan.sub_queries.values() if connecting else ():
            if project.written_datasource(caller, query.datasource).has_tenant_settings:
                check_policies(project.datasource(caller, query.datasource), query)


def _tenants_to_check(project: Project, plan: Plan) -> list[str]:
    """Those that the plan lists, or else one of each kind of set-up, as there may be thousands."""
    if plan.tenants is not None:
        return plan.tenants
    by_setup = {}
    for tenant_id in eligible_tenants(project, plan, project.tenant_entries):
        tenant = project.tenant(tenant_id)
        by_setup[frozenset(tenant.parameters), repr(tenant.datasources)] = tenant_id
    # A plan that no tenant can run is checked for the first one, whose error says why.
    return list(by_setup.values()) or project.tenant_entries[:1]


def _check_datasource(workspace: Workspace, caller: Caller, name: str, connecting: bool) -> None:
    project = workspace.project
    check_tables(project, caller, name)
    try:
        datasource = project.datasource(caller, name)
    except ConfigError:
        # References are filled in when they are used, and only --connect uses them.
        if connecting:
            raise
        return
    if datasource.settings.base_url is not None:
        from nl2sql_assets.sources.http.access import check_datasource

        check_datasource(datasource, workspace, connect=connecting)
    elif datasource.settings.files is not None:
        from nl2sql_assets.sources.files.folder import check_folder

        check_folder(datasource, connect=connecting)
    elif datasource.settings.adapter is None:
        _check_database(datasource, connecting)
    elif connecting:
        build_adapter(datasource)
    else:
        adapter_class(datasource)


def _check_database(datasource: Datasource, connecting: bool) -> None:
    url = datasource_url(datasource)
    check_driver(url)
    if connecting and (probe := backend_for(url.get_backend_name()).probe):
        with within_timeout(datasource):
            list(SqlAlchemyAdapter(datasource).execute_batches(probe, {}, 1))
    elif connecting:
        connect(datasource).close()
    if connecting:
        check_visibility(datasource)
