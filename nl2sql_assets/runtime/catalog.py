"""What a tenant may ask about: its datasources' visible tables, and the saved plans that it may run."""

from typing import Any

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.request import limits_for
from nl2sql_assets.runtime.validation import backend_of, datasources_for_asking
from nl2sql_assets.sources.descriptions import TableDescription
from nl2sql_assets.sources.sql.visibility import visible_tables
from nl2sql_assets.storage.artifacts.models import Record


class DatasourceDescription(Record):
    """With an `error`, its tables could not be read just now."""

    dialect: str | None
    tables: dict[str, TableDescription] = {}
    error: str | None = None


class PlanDescription(Record):
    description: str | None
    # The defaults of those that a caller may give.
    parameters: dict[str, Any]


class Catalog(Record):
    datasources: dict[str, DatasourceDescription]
    plans: dict[str, PlanDescription]


def describe_datasources(project: Project, tenant_id: str) -> dict[str, DatasourceDescription]:
    described = {}
    for name in datasources_for_asking(project, tenant_id):
        described[name] = DatasourceDescription(dialect=backend_of(project, tenant_id, name))
        try:
            described[name].tables = _tables_of(project, tenant_id, name)
        except Nl2sqlError as error:
            # One server that is down must not hide the others.
            described[name].error = str(error)
    return described


def _tables_of(project: Project, tenant_id: str, name: str) -> dict[str, TableDescription]:
    datasource = project.datasource(tenant_id, name)
    if datasource.settings.files is None:
        return visible_tables(datasource)
    from nl2sql_assets.sources.files.visibility import visible_files

    limits = limits_for(project, tenant_id, untrusted=True)
    return visible_files(datasource, project.storage_path / "scratch", limits.memory_mb)


def describe_plan(project: Project, plan: Plan, tenant_id: str) -> PlanDescription:
    fixed = project.tenant(tenant_id).parameters
    defaults = {name: value for name, value in plan.parameters.items() if name not in fixed}
    return PlanDescription(description=plan.description, parameters=as_json(defaults))


def may_run(project: Project, plan: Plan, tenant_id: str) -> bool:
    if plan.tenants is not None and tenant_id not in plan.tenants:
        return False
    return all(project.datasource_settings(tenant_id, name) for name in plan.datasources())
