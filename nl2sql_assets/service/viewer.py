"""The viewer's pages: a tenant's requests, one request, and one result."""

from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, NamedTuple

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.responses import RedirectResponse

from nl2sql_assets.errors import ResultNotFound
from nl2sql_assets.service.access import Caller, Identified, OtherTenant, Unauthorized, identify
from nl2sql_assets.service.api import Offset, request_list
from nl2sql_assets.service.rendering import render
from nl2sql_assets.storage.artifacts.models import Manifest, Page
from nl2sql_assets.storage.retention.listing import Listing
from nl2sql_assets.storage.retention.settings import max_age_days

PageSize = Annotated[int, Query(ge=1)]
router = APIRouter(include_in_schema=False)


class Pager(NamedTuple):
    """The offsets that the paging buttons lead to; None for a button that leads nowhere."""

    first: int | None
    previous: int | None
    next: int | None
    last: int | None


def _visitor(caller: Identified, tenant: str | None = None) -> Caller:
    # Two tenants may use one request id. A link to one's result must not show the other's in its place.
    if tenant not in (None, caller.tenant_id):
        raise ResultNotFound
    return caller


Visitor = Annotated[Caller, Depends(_visitor)]


@router.get("/")
def requests_page(request: Request, caller: Visitor, offset: Offset = 0, limit: PageSize = 50) -> Response:
    return render(
        request,
        "requests.html",
        caller,
        listing=request_list(Listing(caller.workspace, caller.tenant_id), offset, limit),
    )


@router.get("/requests/{request_id}")
def request_page(request: Request, caller: Visitor, request_id: str) -> Response:
    manifest = caller.reader.manifest(request_id)
    return render(request, "request.html", caller, manifest=manifest, expires_at=_expiry(caller, manifest))


@router.get("/requests/{request_id}/{result_id}")
def result_page(
    request: Request, caller: Visitor, request_id: str, result_id: str, offset: Offset = 0, limit: PageSize = 50
) -> Response:
    page = caller.reader.page(request_id, result_id, offset, limit)
    manifest = caller.reader.manifest(request_id)
    results = {result.node_id: result for result in manifest.results}
    result = results.pop(result_id)
    return render(
        request,
        "result.html",
        caller,
        manifest=manifest,
        result=result,
        page=page,
        pager=_pager(page),
        types=result.types or [""] * len(page.columns),
        warnings=[warning for warning in manifest.warnings if warning.node_id not in results],
        expires_at=_expiry(caller, manifest),
    )


@router.get("/switch")
def switch_tenant(request: Request, tenant: str | None = None) -> Response:
    """A browser forgets a token only when it is refused, so refuse the one of the tenant being left."""
    with suppress(OtherTenant):
        if identify(request, tenant).has_token and tenant:
            raise Unauthorized
    return RedirectResponse("./")


def _expiry(caller: Caller, manifest: Manifest) -> datetime | None:
    days = max_age_days(caller.workspace, caller.tenant_id)
    return None if days is None or manifest.created_at is None else manifest.created_at + timedelta(days=days)


def _pager(page: Page) -> Pager:
    last = max(page.total_rows - 1, 0) // page.limit * page.limit
    return Pager(
        first=0 if page.offset else None,
        previous=min(max(page.offset - page.limit, 0), last) if page.offset else None,
        next=page.next_offset,
        last=None if page.next_offset is None else last,
    )
