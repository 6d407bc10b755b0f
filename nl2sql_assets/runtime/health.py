"""Everything that `check` looks at, one finding each."""

from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from nl2sql_assets.databases.connections import connect, create_engine, datasource_url, parse_url
from nl2sql_assets.errors import ConfigError, Nl2sqlError
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime.validation import check_plan, check_plan_for, eligible_tenants
from nl2sql_assets.sources.custom import adapter_class, build_adapter
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.storage.retention.settings import probe_store
from nl2sql_assets.storage.workspace import Workspace

BROKER_DOWN = "The Redis broker cannot be reached. Check the server and execution.broker_url."


class Finding(NamedTuple):
    subject: str
    problem: Nl2sqlError | None


def findings(workspace: Workspace, *, connecting: bool) -> Iterator[Finding]:
    project = workspace.project
    yield finding("execution", partial(check_execution, workspace))
    files = project.plan_files()
    for name in files:
        yield finding(f"plan {name}", partial(_check_saved_plan, project, name, files))
    for name in project.config.datasources:
        users = [tenant_id for tenant_id in project.config.tenants if project.datasource_settings(tenant_id, name)]
        own = [tenant_id for tenant_id in users if name in project.config.tenants[tenant_id].datasources]
        for tenant_id in [*[each for each in users if each not in own][:1], *own]:
            subject = f"datasource {name} of {tenant_id}" if tenant_id in own else f"datasource {name}"
            yield finding(subject, partial(_check_datasource, project, tenant_id, name, connecting))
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


def check_execution(workspace: Workspace) -> None:
    """Refuse an executor that cannot work with the rest of the setup."""
    project = workspace.project
    config, error = project.config, project.document.error
    executor = config.execution.executor
    if executor != "in_process" and workspace.given_store is not None:
        raise ConfigError(
            f"A store object cannot reach the {executor} executor's processes. "
            "Name its class in storage.results.type, or use executor: in_process."
        )
    if config.execution.instance_url is not None:
        _require_postgres(project, ("execution", "instance_url"), config.execution.instance_url)
    needs_extra = executor == "celery" or config.execution.instance_url is not None
    if needs_extra and not (find_spec("dagster_celery") and find_spec("dagster_postgres")):
        raise error(("execution",), "this needs the extra 'celery'. Install nl2sql-assets[celery].")
    if executor != "celery":
        return
    if config.storage.results.type == "local":
        raise error(
            ("execution", "executor"),
            "Celery workers share no disk, so they cannot use the local store. Set storage.results to s3.",
        )
    for key, why in (("broker_url", "Redis, to reach its workers"), ("instance_url", "PostgreSQL, shared by all")):
        if getattr(config.execution, key) is None:
            raise error(("execution", key), f"the celery executor needs {why}. Add this key.")
    if not broker_url(project).startswith(("redis://", "rediss://")):
        raise error(("execution", "broker_url"), "this must be a redis:// or rediss:// URL.")
    if config.storage.state_url is not None:
        _require_postgres(project, ("storage", "state_url"), config.storage.state_url)


def check_broker(workspace: Workspace) -> None:
    check_execution(workspace)
    import redis

    try:
        with redis.Redis.from_url(broker_url(workspace.project), socket_timeout=10) as broker:
            broker.ping()
    except (redis.RedisError, ValueError):
        raise Nl2sqlError(BROKER_DOWN) from None


def broker_url(project: Project) -> str:
    return str(project.environment.resolve(project.config.execution.broker_url, ("execution", "broker_url")))


def _require_postgres(project: Project, at: tuple[str, str], text: str) -> None:
    url = parse_url(project.environment.resolve(text, at), project.folder, ".".join(at))
    if url.get_backend_name() != "postgresql":
        raise project.document.error(at, "every machine must reach this database, so use a postgresql:// URL.")


def _check_saved_plan(project: Project, name: str, files: dict[str, list[Path]]) -> None:
    plan = project.plan(name, files)
    check_plan(project, plan)
    # A plan that no tenant can run is checked for the first one, whose error says why.
    tenants = eligible_tenants(project, plan) or list(project.config.tenants)[: plan.tenants is None]
    alike = {
        (*sorted(project.tenant(each).parameters), repr(project.tenant(each).datasources)): each for each in tenants
    }
    for tenant_id in tenants if plan.tenants else alike.values():
        check_plan_for(project, plan, tenant_id, {*plan.parameters, *project.tenant(tenant_id).parameters})


def _check_datasource(project: Project, tenant_id: str, name: str, connecting: bool) -> None:
    try:
        datasource = project.datasource(tenant_id, name)
    except ConfigError:
        # References are filled in when they are used, and only --connect uses them.
        if connecting:
            raise
        return
    if datasource.settings.base_url is not None:
        from nl2sql_assets.sources.http.access import check_datasource

        check_datasource(datasource, connect=connecting)
    elif datasource.settings.files is not None:
        from nl2sql_assets.sources.files.visibility import check_folder

        check_folder(datasource, connect=connecting)
    elif datasource.settings.adapter is not None:
        (build_adapter if connecting else adapter_class)(datasource)
    else:
        _check_database(datasource, connecting)


def _check_database(datasource: Datasource, connecting: bool) -> None:
    url = datasource_url(datasource)
    create_engine(url, writable=False)
    if connecting and url.drivername == "sqlite":
        # Opening alone does not notice a file that is no database.
        with within_timeout(datasource):
            list(SqlAlchemyAdapter(datasource).execute_batches("SELECT 1 FROM sqlite_master LIMIT 1", {}, 1))
    elif connecting:
        connect(datasource).close()
