"""The JSON routes and the downloads."""

import logging
from collections.abc import Mapping
from datetime import datetime
from typing import Annotated, Any, get_args

from fastapi import APIRouter, HTTPException, Query, Response
from pydantic import BaseModel

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.service.auth.access import Access, Identified
from nl2sql_assets.service.downloads import DownloadResponse
from nl2sql_assets.service.finding import FILTER_PARAMETER, WantedRows, find_page, refused_as_422
from nl2sql_assets.service.notices import for_tenants
from nl2sql_assets.service.refusals import WITHHELD, RefusalBody
from nl2sql_assets.storage.artifacts.models import Manifest, Page
from nl2sql_assets.storage.artifacts.reader import MAX_PAGE_ROWS
from nl2sql_assets.storage.retention.listing import ListedState, Listing, RequestSummary, parse_since

log = logging.getLogger(__name__)
Offset = Annotated[int, Query(ge=0, description="How many to skip.")]
Limit = Annotated[int, Query(ge=0, description=f"How many to return, cut to {MAX_PAGE_ROWS:,}.")]
_RESULT = "/query/{request_id}/results/{result_id}"
_TAKES_FILTERS = {"parameters": [FILTER_PARAMETER]}
MEDIA_TYPES = {
    "csv": "text/csv",
    "jsonl": "application/x-ndjson",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}


class Problem(BaseModel):
    detail: str


class RequestList(BaseModel):
    """Requests, newest first."""

    requests: list[RequestSummary]
    offset: int
    limit: int
    next_offset: int | None


router = APIRouter(
    prefix="/api/v1",
    responses={
        400: {"model": Problem, "description": "With no tokens: no tenant is named, or the host is not loopback."},
        401: {"model": Problem, "description": "No token, or a wrong one."},
        404: {"model": Problem, "description": "This tenant has no such request or result."},
        410: {"model": RefusalBody, "description": WITHHELD},
        422: {"model": Problem, "description": "A query parameter is not valid."},
        503: {"model": Problem, "description": "The store failed, or holds a damaged file."},
    },
)


def checked_since(since: str | None, zone: str | None = None) -> datetime | None:
    try:
        return parse_since(since, zone) if since else None
    except ConfigError as error:
        raise HTTPException(422, str(error)) from None


def request_list(listing: Listing, offset: int, limit: int) -> RequestList:
    limit = min(limit, MAX_PAGE_ROWS)
    found = listing.page(offset, limit + 1)
    for summary in found:
        if summary.error:
            log.error("%s", summary.error)
            summary.error = "Its manifest cannot be read. The operator finds the cause in the log."
    next_offset = offset + limit if len(found) > limit else None
    return RequestList(requests=found[:limit], offset=offset, limit=limit, next_offset=next_offset)


def download(
    access: Access,
    request_id: str,
    result_id: str,
    extension: str,
    options: Mapping[str, object],
    file_name: str | None = None,
) -> Response:
    """`options` are the keyword arguments of the reader's method for that format."""
    results = access.reader.manifest(request_id).results
    truncated = any(result.truncated for result in results if result.node_id == result_id)
    with refused_as_422():
        chunks = getattr(access.reader, extension)(request_id, result_id, **options)
    file_name = file_name or f"{result_id}.{extension}"
    return DownloadResponse(chunks, MEDIA_TYPES[extension], file_name, tenant_id=access.tenant_id, truncated=truncated)


def _file(extension: str) -> dict[str, Any]:
    content = {MEDIA_TYPES[extension]: {"schema": {"type": "string", "format": "binary"}}}
    truncated = {"description": "Whether a source had more rows than were read.", "schema": {"type": "boolean"}}
    answer = {"description": "All the rows that match.", "content": content, "headers": {"X-Truncated": truncated}}
    return {"response_class": Response, "responses": {200: answer}, "openapi_extra": _TAKES_FILTERS}


@router.get("/requests")
def get_requests(
    access: Identified,
    offset: Offset = 0,
    limit: Limit = 100,
    plan: Annotated[str | None, Query(description="Only this plan's.")] = None,
    since: Annotated[str | None, Query(description="From this ISO date or time on. UTC unless it has a zone.")] = None,
    state: Annotated[ListedState, Query(description=f"One of {', '.join(get_args(ListedState))}.")] = "published",
) -> RequestList:
    """The tenant's requests, newest first."""
    listing = Listing(access.workspace, access.tenant_id, plan or None, checked_since(since), state)
    return request_list(listing, offset, limit)


# A hash of a rule would let its tenant test guesses at it.
@router.get("/query/{request_id}/results", response_model_exclude={"sub_queries": {"__all__": {"tables"}}})
def get_manifest(access: Identified, request_id: str) -> Manifest:
    """A request's manifest: its results, sub-queries and warnings."""
    manifest = access.whole_manifest(request_id)
    return manifest.model_copy(update={"warnings": for_tenants(manifest.warnings)})


# The downloads come before the page, whose result_id would match their extensions too.
@router.get(f"{_RESULT}.csv", **_file("csv"))
def download_csv(
    access: Identified,
    request_id: str,
    result_id: str,
    wanted: WantedRows,
    raw: Annotated[bool, Query(description="Leave text that a spreadsheet would run as it is.")] = False,
    bom: Annotated[bool, Query(description="Start with a byte order mark, by which Excel knows UTF-8.")] = False,
) -> Response:
    """A result as UTF-8 CSV, header first."""
    return download(access, request_id, result_id, "csv", {**wanted, "raw": raw, "bom": bom})


@router.get(f"{_RESULT}.jsonl", **_file("jsonl"))
def download_jsonl(access: Identified, request_id: str, result_id: str, wanted: WantedRows) -> Response:
    """A result as one JSON object a line."""
    return download(access, request_id, result_id, "jsonl", wanted)


@router.get(f"{_RESULT}.xlsx", **_file("xlsx"))
def download_xlsx(access: Identified, request_id: str, result_id: str, wanted: WantedRows) -> Response:
    """A result as an Excel workbook. What Excel would round is text, and more rows than a sheet holds are refused."""
    return download(access, request_id, result_id, "xlsx", wanted)


@router.get(f"{_RESULT}.parquet", **_file("parquet"))
def download_parquet(access: Identified, request_id: str, result_id: str, wanted: WantedRows) -> Response:
    """A result's stored Parquet file, checked against its hash; or a new file, if rows are filtered or sorted."""
    return download(access, request_id, result_id, "parquet", wanted)


@router.get(_RESULT, openapi_extra=_TAKES_FILTERS)
async def get_page(
    access: Identified, request_id: str, result_id: str, wanted: WantedRows, offset: Offset = 0, limit: Limit = 100
) -> Page:
    """Consecutive rows of a result. total_rows counts those that match, and next_offset is null at the end."""
    with refused_as_422():
        return await find_page(access, request_id, result_id, offset, limit, wanted)
