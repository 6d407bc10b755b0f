"""Rows that a cap cut short go into a total, an input or a table only if the plan itself accepts that."""

from collections.abc import Collection

from nl2sql_assets.errors import LimitExceeded
from nl2sql_assets.project.split import TableQuery
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.storage.artifacts.models import ArtifactRef


def unwanted_cut(request: Request, node_id: str, warning_codes: Collection[str]) -> LimitExceeded | None:
    """The failure for a sub-query that has these warnings, if it is one."""
    plan, query = request.plan, request.plan.sub_queries[node_id]
    is_only_a_result = node_id in plan.terminals() and not (query.sink or plan.page_sinks_of(node_id))
    if query.allow_truncated or is_only_a_result:
        return None
    cap = request.project.written_datasource(request.caller, query.datasource).settings.max_rows
    is_statement = isinstance(query, TableQuery)
    if "max_rows_reached" in warning_codes and cap is not None and (query.max_rows is None or cap < query.max_rows):
        cut = f"has more rows than its datasource's max_rows ({cap})"
        remedy = "Filter or aggregate in the sub-query."
    elif "max_pages_reached" in warning_codes and "max_pages" not in query.model_fields_set:
        cut = "has more pages than " + (
            "its max_pages" if is_statement else f"the default max_pages ({query.max_pages})"
        )
        remedy = "Raise max_pages, or ask for larger pages."
    elif "api_ended_early" in warning_codes:
        cut = "got fewer records than its API says that it has"
        remedy = "Check its paginate, or ask for fewer records at a time."
    else:
        return None
    error = LimitExceeded(
        f"{query.subject} {cut}, so the answer would be wrong. Narrow it with a filter."
        if isinstance(query, TableQuery)
        else f"Sub-query '{node_id}' {cut}, so what is made of its rows would be wrong. {remedy} "
        "If a part of the rows will do, give it allow_truncated: true."
    )
    error.node_id = node_id
    return error


def unwanted_cut_in(request: Request, node_id: str, artifact: ArtifactRef) -> LimitExceeded | None:
    if not artifact.truncated:
        return None
    codes = {warning.code for warning in artifact.warnings}
    if request.plan.sub_queries[node_id].sql is not None and not request.plan.inputs(node_id):
        # 0.2.0 gave no warning for that.
        codes.add("max_rows_reached")
    return unwanted_cut(request, node_id, codes)
