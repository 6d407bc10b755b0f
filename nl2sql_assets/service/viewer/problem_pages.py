"""What a person sees in place of a page that cannot be shown."""

from urllib.parse import urlencode

from fastapi import Request, Response

from nl2sql_assets.project.ids import is_token
from nl2sql_assets.service.auth.access import Access, LinkExpired, OtherTenant, TenantNotNamed
from nl2sql_assets.service.viewer.formatting import days
from nl2sql_assets.service.viewer.rendering import render
from nl2sql_assets.storage.retention.settings import max_age_days

_TITLES = {
    400: "This address cannot be used",
    403: "This is not allowed here",
    405: "This is a page to read",
    410: "This result is no longer shown",
    422: "That cannot be done",
    501: "This is not available here",
}


def problem_page(request: Request, error: Exception, access: Access | None, status: int, message: str) -> Response:
    """`message` is what the API would say."""
    path = request.scope["raw_path"].decode("latin-1").lstrip("/")
    query = request.query_params.multi_items()
    if isinstance(error, TenantNotNamed):
        return render(request, "tenants.html", None, tenants=error.tenants, path=path, rest=query)
    if isinstance(error, OtherTenant):
        link = f"{path}?{urlencode(query)}"
        other = request.query_params["tenant"]
        return render(
            request, "other_tenant.html", error.access, status, other=other if is_token(other) else "", to=link
        )
    if status == 401 and not isinstance(error, LinkExpired):
        # It leads on to the page that was asked for.
        return render(
            request, "sign_in.html", None, status, to=path + f"?{urlencode(query)}" * bool(query), problem=None
        )
    title, message = _words(access, status, message)
    return render(request, "problem.html", access, status, title=title, message=message, query=request.query_params)


def _words(access: Access | None, status: int, message: str) -> tuple[str, str]:
    if status == 401:
        return (
            "This link no longer opens",
            "A link lasts a day at most, and opens one request. Ask its sender for a new one.",
        )
    if status == 404:
        return "There is no such result", f"Check the link. {_how_long_results_are_kept(access)}"
    if status == 503:
        return "The results cannot be read", "Try again later. If it goes on, tell the operator: the log has the cause."
    return _TITLES.get(status, "Something went wrong"), message


def _how_long_results_are_kept(access: Access | None) -> str:
    if access is None:
        return "The result may also have expired."
    age = max_age_days(access.workspace, access.tenant_id)
    if age is None:
        return f"Results of {access.tenant_id} do not expire, but they can be erased."
    return f"Results of {access.tenant_id} are kept for {days(age)}, so an older one has expired and must be run again."
