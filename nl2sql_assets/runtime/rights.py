"""Plans that one caller cannot run though its tenant could: for lack of a user, or for being one."""

from collections.abc import Iterator

from nl2sql_assets.errors import PlanError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import DeniedRule, TableRule
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.tables import Entries
from nl2sql_assets.runtime.dialects import statement_for


def check_rights(project: Project, plan: Plan, caller: Caller) -> None:
    if project.tenant(caller.tenant_id).disabled:
        raise PlanError(f"Tenant '{caller.tenant_id}' is disabled. The operator can remove that from its entry.")
    if project.config.auth is None:
        return
    if reason := needs_a_user(project, plan, caller):
        raise PlanError(f"This cannot be run with no user: {reason}. Ask with a user's token.")
    if caller.user and (plan.incrementals() or any(plan.sinks())):
        nobody = project.caller(caller.tenant_id)
        if any(rule.roles is not None or isinstance(rule, DeniedRule) for _, rule in _rules(project, plan, nobody)):
            raise PlanError("This plan keeps a table or a watermark for the whole tenant, and a user sees only a part.")


def needs_a_user(project: Project, plan: Plan, caller: Caller) -> str | None:
    """The reason, if the plan reads a table whose rule has a value that only a token gives."""
    for table, rule in _rules(project, plan, caller) if project.config.auth and not caller.user else ():
        if isinstance(rule, DeniedRule) and rule.needs:
            return f"the rule for table '{table}' needs :{rule.needs}, which only a token gives"
    return None


def _rules(project: Project, plan: Plan, caller: Caller) -> Iterator[tuple[str, TableRule]]:
    """Of the tables that the plan may mean."""
    given = [name for name in project.config.datasources if project.datasource_settings(caller.tenant_id, name)]
    named = [
        (name, path[-1])
        for path in project.views.tables_behind(plan.table_paths)
        for name in given
        if path[:-1][:1] in ((), (name,))
    ]
    for query in plan.sub_queries.values():
        if query.sql and query.datasource in given:
            statement = statement_for(project, caller.tenant_id, query.datasource, query.sql)
            named += [(query.datasource, table.name) for table in statement.tables()]
    for name, table in named:
        entries = Entries(project.written_datasource(caller, name).settings.tables or {})
        yield from ((f"{name}.{table}", entries.rules[entry]) for entry in entries.for_bare_name(table))
