"""The JSON routes and the downloads."""

import logging
from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from pydantic import BaseModel

from nl2sql_assets.service.access import Caller, Identified
from nl2sql_assets.service.downloads import DownloadResponse
from nl2sql_assets.storage.artifacts.models import Manifest, Page
from nl2sql_assets.storage.artifacts.reader import MAX_PAGE_ROWS
from nl2sql_assets.storage.retention.listing import RequestSummary, list_requests

log = logging.getLogger(__name__)
Offset = Annotated[int, Query(ge=0, description="How many to skip.")]
Limit = Annotated[int, Query(ge=0, description=f"How many to return, cut to {MAX_PAGE_ROWS:,}.")]
_RESULT = "/query/{request_id}/results/{result_id}"
_CSV, _JSONL, _PARQUET = "text/csv", "application/x-ndjson", "application/vnd.apache.parquet"


class Problem(BaseModel):
    detail: str


class RequestList(BaseModel):
    """Published requests, newest first."""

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
        422: {"model": Problem, "description": "A query parameter is not valid."},
        503: {"model": Problem, "description": "The store failed, or holds a damaged file."},
    },
)


def request_list(caller: Caller, offset: int, limit: int) -> RequestList:
    limit = min(limit, MAX_PAGE_ROWS)
    found = list_requests(caller.workspace, caller.tenant_id, offset=offset, limit=limit + 1)
    for summary in found:
        if summary.error:
            log.error("%s", summary.error)
            summary.error = "Its manifest cannot be read. The operator finds the cause in the log."
    next_offset = offset + limit if len(found) > limit else None
    return RequestList(requests=found[:limit], offset=offset, limit=limit, next_offset=next_offset)


def _file(media_type: str) -> dict[str, Any]:
    content = {media_type: {"schema": {"type": "string", "format": "binary"}}}
    return {"response_class": Response, "responses": {200: {"description": "The whole result.", "content": content}}}


@router.get("/requests")
def get_requests(caller: Identified, offset: Offset = 0, limit: Limit = 100) -> RequestList:
    """The tenant's published requests, newest first."""
    return request_list(caller, offset, limit)


@router.get("/query/{request_id}/results")
def get_manifest(caller: Identified, request_id: str) -> Manifest:
    """A request's manifest: its results, sub-queries and warnings."""
    return caller.reader.manifest(request_id)


# The downloads come before the page, whose result_id would match their extensions too.
@router.get(f"{_RESULT}.csv", **_file(_CSV))
def download_csv(
    caller: Identified,
    request_id: str,
    result_id: str,
    raw: Annotated[bool, Query(description="Leave text that a spreadsheet would run as it is.")] = False,
) -> Response:
    """A whole result as UTF-8 CSV, header first."""
    return DownloadResponse(caller.reader.csv(request_id, result_id, raw=raw), _CSV, f"{result_id}.csv")


@router.get(f"{_RESULT}.jsonl", **_file(_JSONL))
def download_jsonl(caller: Identified, request_id: str, result_id: str) -> Response:
    """A whole result as one JSON object a line."""
    return DownloadResponse(caller.reader.jsonl(request_id, result_id), _JSONL, f"{result_id}.jsonl")


@router.get(f"{_RESULT}.parquet", **_file(_PARQUET))
def download_parquet(caller: Identified, request_id: str, result_id: str) -> Response:
    """A result's stored Parquet file, checked against its hash."""
    return DownloadResponse(caller.reader.parquet(request_id, result_id), _PARQUET, f"{result_id}.parquet")


@router.get(_RESULT)
def get_page(caller: Identified, request_id: str, result_id: str, offset: Offset = 0, limit: Limit = 100) -> Page:
    """Consecutive rows of a result. next_offset is null at the end."""
    return caller.reader.page(request_id, result_id, offset, limit)
