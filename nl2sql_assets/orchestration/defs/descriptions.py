"""What the UI says about a plan's assets."""

import re

from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import CombineNode, Plan, SubQuery
from nl2sql_assets.runtime.dialects import backend_of

# Dagster's names for the icons, where they differ from SQLAlchemy's.
_KINDS = {"postgresql": "postgres", "mssql": "sqlserver"}


def kind_of_datasource(project: Project, name: str) -> str:
    shared = project.config.datasources[name]
    if shared.files:
        return "file"
    if backend := backend_of(project, None, name):
        return _KINDS.get(backend, backend)
    if shared.base_url:
        return "api"
    return "python" if shared.adapter else "sql"


def describe_sub_query(query: SubQuery) -> str:
    summary = query.description or f"Rows from `{query.datasource}`."
    if query.sql is not None:
        return f"{summary}\n\n{_code(query.sql, 'sql')}"
    call = query.model_dump(include={"loop", "http", "paginate"}, exclude_unset=True, by_alias=True)
    return f"{summary}\n\n{_code(dump_yaml(call), 'yaml')}"


def describe_result(plan: Plan) -> str:
    if plan.sql is not None:
        return f"{plan.description or 'The answer of a statement.'}\n\n{_code(plan.sql, 'sql')}"
    parts = [
        plan.description or "The plan's results and their manifest.",
        f"Results: {', '.join(f'`{name}`' for name in plan.terminals())}.",
    ]
    for node_id, node in plan.combine.items():
        parts.append(f"**`{node_id}`**: {f'{node.description} ' if node.description else ''}{_describe_node(node)}")
    return "\n\n".join(parts)


def _describe_node(node: CombineNode) -> str:
    if pair := node.join or node.compare:
        keys = ", ".join(left if left == right else f"{left} = {right}" for left, right in pair.keys.items())
        action = f"{node.join.how} join" if node.join else "differences"
        return f"{action} of `{pair.left}` and `{pair.right}` on {inline_code(keys)}"
    if node.union:
        return f"union of {', '.join(map(inline_code, node.union))}"
    return f"\n\n{_code(node.sql or '', 'sql')}"


def inline_code(text: str) -> str:
    return f"{_fence(text, 1)} {' '.join(text.split())} {_fence(text, 1)}"


def _code(text: str, language: str) -> str:
    return f"{_fence(text, 3)}{language}\n{text.strip()}\n{_fence(text, 3)}"


def _fence(text: str, shortest: int) -> str:
    """Longer than any run of backticks in the text, so that the text cannot end it."""
    return "`" * max([shortest, *(len(run) + 1 for run in re.findall("`+", text))])
