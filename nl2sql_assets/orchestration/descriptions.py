"""What the UI says about a plan's assets."""

import re

from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan, SubQuery
from nl2sql_assets.validation import backend_of

# Dagster's names for the icons, where they differ from SQLAlchemy's.
_KINDS = {"postgresql": "postgres", "mssql": "sqlserver"}


def kind_of_datasource(project: Project, name: str) -> str:
    if backend := backend_of(project, None, name):
        return _KINDS.get(backend, backend)
    shared = project.config.datasources[name]
    return "api" if shared.base_url else "python" if shared.adapter else "sql"


def describe_sub_query(query: SubQuery) -> str:
    summary = query.description or f"Rows from `{query.datasource}`."
    if query.sql is not None:
        return f"{summary}\n\n{_code(query.sql, 'sql')}"
    call = query.model_dump(include={"loop", "http", "paginate"}, exclude_unset=True, by_alias=True)
    return f"{summary}\n\n{_code(dump_yaml(call), 'yaml')}"


def describe_result(plan: Plan) -> str:
    parts = [
        plan.description or "The plan's results and their manifest.",
        f"Results: {', '.join(f'`{name}`' for name in plan.terminals())}.",
    ]
    for node_id, node in plan.combine.items():
        written = node.model_dump(include={"join", "union", "compare"}, exclude_unset=True, by_alias=True)
        code = _code(node.sql, "sql") if node.sql else _code(dump_yaml(written), "yaml")
        parts.append(f"**`{node_id}`** {node.description or ''}\n\n{code}")
    return "\n\n".join(parts)


def _code(text: str, language: str) -> str:
    # A fence longer than any run of backticks in the text, so that the text cannot end it.
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.strip()}\n{fence}"
