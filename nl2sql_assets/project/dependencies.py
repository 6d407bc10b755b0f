"""Checks of what a sub-query takes from elsewhere: inputs from other sub-queries, and watermarks from earlier runs."""

from nl2sql_assets.errors import nearest
from nl2sql_assets.project.http_spec import TEMPLATE_NAMES
from nl2sql_assets.project.parameters import check_spelling
from nl2sql_assets.project.plan import Plan


def checked_upstream(plan: Plan, node_id: str) -> list[str]:
    """The sub-queries that this one takes inputs from."""
    query, error = plan.sub_queries[node_id], plan.document.error
    upstream = []
    for name, source in query.input_columns().items():
        at = ("sub_queries", node_id, "inputs", name)
        check_spelling(name, plan.document, at)
        if name in TEMPLATE_NAMES or name.lower().startswith("nl2sql_"):
            raise error(at, "this name is reserved. Rename the input.")
        if name in plan.parameters:
            raise error(at, "a parameter has this name too. Rename one.")
        if query.loop and name == query.loop.iterator:
            raise error(at, "the loop's iterator has this name too. Rename one.")
        if source.node_id in plan.combine:
            raise error(at, f"'{source.node_id}' is a combine node, and runs after all sub-queries. Name a sub-query.")
        if source.node_id not in plan.sub_queries:
            offer = nearest(source.node_id, plan.sub_queries.keys() - {node_id})
            raise error(at, f"there is no sub-query '{source.node_id}'. {offer}")
        upstream.append(source.node_id)
    return list(dict.fromkeys(upstream))


def check_incrementals(plan: Plan) -> None:
    error = plan.document.error
    users: dict[str, str] = {}
    for node_id, incremental in plan.incrementals().items():
        at = ("sub_queries", node_id, "incremental")
        name = incremental.parameter
        if plan.is_adhoc:
            raise error(at, "only a saved plan keeps a watermark. Save the plan under plans/, or remove this key.")
        if name not in plan.parameters:
            offer = nearest(name, plan.parameters)
            raise error((*at, "parameter"), f"'{name}' has no default. Give it one under parameters. {offer}")
        if users.setdefault(name, node_id) != node_id:
            raise error(
                (*at, "parameter"),
                f"'{users[name]}' moves '{name}' too, so one of the two would miss rows. Give each its own parameter.",
            )
