"""What a tenant may ask about: its datasources' visible tables, and the saved plans that it may run."""

from typing import Any

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.dialects import backend_of
from nl2sql_assets.runtime.isolation import check_tables
from nl2sql_assets.runtime.validation import datasources_for_asking
from nl2sql_assets.sources.descriptions import TableDescription
from nl2sql_assets.sources.sql.visibility import visible_tables
from nl2sql_assets.storage.artifacts.models import Record
from nl2sql_assets.storage.workspace import Workspace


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


def describe_datasources(workspace: Workspace, caller: Caller) -> dict[str, DatasourceDescription]:
    project = workspace.project
    described = {}
    for name in datasources_for_asking(project, caller):
        described[name] = DatasourceDescription(dialect=backend_of(project, caller.tenant_id, name))
        try:
            described[name].tables = _tables_of(workspace, caller, name)
        except Nl2sqlError as error:
            # One server that is down must not hide the others.
            described[name].error = str(error)
    return described


def _tables_of(workspace: Workspace, caller: Caller, name: str) -> dict[str, TableDescription]:
    check_tables(workspace.project, caller, name)
    datasource = workspace.project.datasource(caller, name)
    if datasource.settings.files is None:
        return visible_tables(datasource)
    from nl2sql_assets.sources.files.visibility import visible_files

    return visible_files(datasource, workspace.scratch, caller.limits.memory_mb)


def describe_plan(plan: Plan, caller: Caller) -> PlanDescription:
    defaults = {name: value for name, value in plan.parameters.items() if name not in caller.parameters}
    return PlanDescription(description=plan.description, parameters=as_json(defaults))
