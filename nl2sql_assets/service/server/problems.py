"""Refusals and failures: JSON on the API's routes, a page on the viewer's."""

import logging
from urllib.parse import quote

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException

from nl2sql_assets.errors import ConfigError, ErrorDetail, Nl2sqlError, ResultNotFound, Withheld
from nl2sql_assets.service.auth.access import (
    Access,
    TenantNotNamed,
    Unauthorized,
    identify,
    is_of_the_viewer,
    service_address,
)
from nl2sql_assets.service.refusals import NOT_FOUND, Refusal, RefusalBody
from nl2sql_assets.service.viewer.problem_pages import problem_page

log = logging.getLogger(__name__)
_EXPECTED = (Unauthorized, TenantNotNamed, RequestValidationError, HTTPException, Nl2sqlError)
_NO_TOKEN = "A valid token is needed. Send it as 'Authorization: Bearer TOKEN'."
_CODES = {401: "unauthorized", 404: ResultNotFound.code, 410: Withheld.code}


def handle_problems(app: FastAPI) -> None:
    app.add_exception_handler(Refusal, _refuse)
    for kind in _EXPECTED:
        app.add_exception_handler(kind, _answer)


def _refuse(request: Request, refusal: Exception) -> Response:
    assert isinstance(refusal, Refusal)
    if is_of_the_viewer(request):
        return _answer(request, HTTPException(refusal.status, refusal.body.detail))
    headers = {"Retry-After": "1"} if refusal.status in (429, 503) else None
    return JSONResponse(refusal.body.model_dump(), refusal.status, headers)


def _answer(request: Request, error: Exception) -> Response:
    # An id with a slash matches no route. It must be answered like any other id: 401 first, then the same 404.
    if isinstance(error, HTTPException) and error.status_code == 404:
        error = ResultNotFound()
    access = None
    if not isinstance(error, Unauthorized):
        try:
            # Also so that a page's links still lead to the tenant's requests.
            access = identify(request, request.query_params.get("tenant"))
        except _EXPECTED as refusal:
            if isinstance(error, ResultNotFound) and not isinstance(refusal, TenantNotNamed):
                error = refusal
    response = _response(request, error, access)
    if isinstance(error, Unauthorized):
        for challenge in _challenges(request):
            response.headers.append("WWW-Authenticate", challenge)
    if isinstance(error, HTTPException):
        response.headers.update(error.headers or {})
    return response


def _challenges(request: Request) -> list[str]:
    """Basic would bring up the browser's password box, and MCP clients read only the first."""
    bearer, basic = 'Bearer realm="nl2sql-assets"', 'Basic realm="nl2sql-assets", charset="UTF-8"'
    has_an_issuer = request.app.state.project.current().workspace.project.config.auth is not None
    if has_an_issuer:
        address = quote(service_address(request), safe=":/[]%")
        bearer += f', resource_metadata="{address}/.well-known/oauth-protected-resource"'
    if not request.scope["path"].startswith("/api/"):
        return [bearer]
    return [bearer, basic] if has_an_issuer else [basic, bearer]


def _response(request: Request, error: Exception, access: Access | None) -> Response:
    status, message = _describe(error)
    is_json = not is_of_the_viewer(request)
    if _is_asking(request) or (is_json and isinstance(error, Withheld)):
        reason = ErrorDetail(_CODES.get(status, "invalid_call"), None, message)
        return JSONResponse(RefusalBody(detail=message, errors=[reason]).model_dump(), status)
    if is_json:
        return JSONResponse({"detail": message}, status)
    return problem_page(request, error, access, status, message)


def _is_asking(request: Request) -> bool:
    return request.scope["path"] == "/mcp" or "asking" in getattr(request.scope.get("route"), "tags", ())


def _describe(error: Exception) -> tuple[int, str]:
    if isinstance(error, Unauthorized):
        return 401, _NO_TOKEN
    if isinstance(error, ResultNotFound):
        return 404, NOT_FOUND
    if isinstance(error, Withheld):
        return 410, str(error)
    if isinstance(error, TenantNotNamed):
        return 400, "No tenant is named. Add ?tenant=ID to the address."
    if isinstance(error, HTTPException):
        return error.status_code, error.detail
    if isinstance(error, RequestValidationError):
        problem = error.errors()[0]
        return 422, f"{problem['loc'][-1]}: {problem['msg']}."
    # These messages name keys, buckets and settings, which are for the operator and not for a tenant.
    log.error("%s", error)
    if isinstance(error, ConfigError):
        return 501, "This service's store cannot do that. Its operator finds the cause in the log."
    return 503, "The stored results cannot be read. Try again later; the operator finds the cause in the log."
