"""The routes that run, follow, cancel and check plans."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from nl2sql_assets.catalog.models import Catalog, Values
from nl2sql_assets.engine.asking import CheckReport
from nl2sql_assets.project.model import Model
from nl2sql_assets.runtime.status import Status
from nl2sql_assets.service.auth.access import Access, Identified, service_address
from nl2sql_assets.service.auth.links import link_to_request
from nl2sql_assets.service.calls import (
    CancelCall,
    CatalogCall,
    CheckCall,
    LinkCall,
    M,
    RunCall,
    StatusCall,
    ValuesCall,
    parse_call,
    read_body,
    read_json,
)
from nl2sql_assets.service.gateway import Gateway, require_runs
from nl2sql_assets.service.refusals import WITHHELD, RefusalBody

_MEANINGS = {
    400: "With no tokens: no tenant is named, the host is not loopback, or the call came through a proxy.",
    401: "No token, or a wrong one.",
    403: "service.runs does not allow it.",
    404: "This tenant has no such request, or ?tenant= is not the token's.",
    409: "The request id is taken by another plan or other parameters, or the request has not ended.",
    410: WITHHELD,
    413: "The body is too large.",
    415: "The body is not application/json.",
    422: "The call or its plan is refused, or the tenant's quota is full.",
    429: "Too many of the tenant's requests are waiting. Ask again after Retry-After seconds.",
    503: "The service is shutting down, its storage failed, or it is not set up for this.",
}


def _refusals(*statuses: int) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": RefusalBody, "description": _MEANINGS[status]} for status in statuses}


def _body(model: type[Model]) -> dict[str, Any]:
    """The routes read their bodies themselves, as FastAPI would round numbers and take any size."""
    return {"requestBody": {"required": True, "content": {"application/json": {"schema": model.model_json_schema()}}}}


router = APIRouter(prefix="/api/v1", tags=["asking"], responses=_refusals(400, 401, 404, 410, 422, 429, 503))


@router.post(
    "/query",
    openapi_extra=_body(RunCall),
    response_description="The request has ended.",
    responses={202: {"model": Status, "description": "It is queued or running."}, **_refusals(403, 409, 413, 415)},
)
async def run_plan(access: Identified, request: Request, response: Response) -> Status:
    """Run a saved or an ad-hoc plan, and wait a while for its end."""
    status = await _gateway(request).run(access, await _call(RunCall, access, request))
    if not status.has_ended:
        response.status_code = 202
    return status


@router.get("/query/{request_id}")
async def get_status(
    access: Identified,
    request: Request,
    request_id: str,
    wait_seconds: Annotated[
        float, Query(ge=0, allow_inf_nan=False, description="How long to wait for the request to end, cut to 60.")
    ] = 0,
) -> Status:
    """What has become of a request, however it was started."""
    return await _gateway(request).status(access, StatusCall(request_id=request_id, wait_seconds=wait_seconds))


@router.post(
    "/query/{request_id}/cancel",
    openapi_extra={"requestBody": {"required": True, "content": {"application/json": {"schema": {"type": "object"}}}}},
    responses=_refusals(403, 413, 415),
)
async def cancel_request(access: Identified, request: Request, request_id: str) -> Status:
    """Stop a request. One that has ended stays as it is. The body is ignored, but its type must be JSON."""
    require_runs(access)
    await read_body(request)
    return await _gateway(request).cancel(access, CancelCall(request_id=request_id))


@router.delete("/query/{request_id}", status_code=204, responses=_refusals(403, 409))
async def remove_request(access: Identified, request: Request, request_id: str) -> None:
    """Remove a request that has ended, with its results."""
    await _gateway(request).remove(access, request_id)


class SignedLink(BaseModel):
    url: str
    expires_at: datetime


@router.post("/query/{request_id}/link", openapi_extra=_body(LinkCall), responses=_refusals(413, 415))
async def make_link(access: Identified, request: Request, request_id: str) -> SignedLink:
    """An address that opens this published request's pages and downloads, and nothing else, with no token."""
    seconds = parse_call(LinkCall, read_json(await read_body(request) or b"{}")).expires_seconds

    def sign() -> str:
        return link_to_request(access.workspace, access.tenant_id, access.whole_manifest(request_id), seconds)

    url = f"{service_address(request)}/requests/{request_id}?link={await _gateway(request).read(access, sign)}"
    return SignedLink(url=url, expires_at=datetime.now(UTC) + timedelta(seconds=seconds))


@router.post("/check", openapi_extra=_body(CheckCall), responses=_refusals(403, 413, 415))
async def check_plan(access: Identified, request: Request) -> CheckReport:
    """Whether a plan would be taken, and its nodes' columns. No row is read."""
    return await _gateway(request).check(access, await _call(CheckCall, access, request))


@router.get("/catalog", response_model=Catalog, responses={200: {"content": {"text/plain": {}}}, **_refusals(403)})
async def get_catalog(
    access: Identified,
    request: Request,
    search: Annotated[str, Query(description="Only the tables that match, and those that they refer to.")] = "",
    format: Annotated[Literal["json", "ddl"], Query(description="json, or ddl for CREATE TABLE text.")] = "json",
) -> Response:
    """The tables and saved plans that this tenant may use."""
    gateway = _gateway(request)
    catalog = await gateway.catalog(access, parse_call(CatalogCall, {"search": search}))
    if format == "ddl":
        from nl2sql_assets.catalog.ddl import as_ddl

        return PlainTextResponse(await gateway.read(access, lambda: as_ddl(catalog)))
    return Response(await gateway.read(access, catalog.model_dump_json), media_type="application/json")


@router.get("/values", responses=_refusals(403))
async def get_values(
    access: Identified,
    request: Request,
    column: Annotated[str, Query(description="As datasource.table.column.")],
    like: Annotated[str, Query(description="Roughly the value that is wanted.")] = "",
) -> Values:
    """Up to 20 of the caller's values in a column, the nearest first, whatever their case, accents or misspellings."""
    return await _gateway(request).values(access, parse_call(ValuesCall, {"column": column, "like": like}))


def _gateway(request: Request) -> Gateway:
    return request.app.state.gateway


async def _call(model: type[M], access: Access, request: Request) -> M:
    require_runs(access)
    body = await read_body(request)
    return await _gateway(request).read(access, lambda: parse_call(model, read_json(body)))
