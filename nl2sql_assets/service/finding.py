"""The query parameters that find rows, which the API's pages and downloads and the viewer all take."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Any, Literal, TypedDict

import anyio
from fastapi import Depends, HTTPException, Query, Request

from nl2sql_assets.service.auth.access import Access
from nl2sql_assets.service.slots import slots_for
from nl2sql_assets.storage.artifacts.files import FINDING_AT_ONCE
from nl2sql_assets.storage.artifacts.models import Page
from nl2sql_assets.storage.artifacts.selection import OPERATORS, BadSelection

FILTER_PREFIX = "filter."
# FastAPI cannot declare a family of names.
FILTER_PARAMETER: dict[str, Any] = {
    "name": f"{FILTER_PREFIX}<column>",
    "in": "query",
    "schema": {"type": "string"},
    "description": f"OP:VALUE, where OP is one of {', '.join(OPERATORS)}. Put a column's name in place of <column>.",
}


class Wanted(TypedDict):
    """As ResultReader takes them."""

    search: str
    filters: dict[str, list[str]]
    sort: str | None
    order: str


async def _wanted(
    request: Request,
    search: Annotated[str, Query(description="Text that some column must contain, in any letter case.")] = "",
    sort: Annotated[str | None, Query(description="The column to sort by. Ties keep the stored order.")] = None,
    order: Annotated[Literal["asc", "desc"], Query(description="asc or desc.")] = "asc",
) -> Wanted:
    filters: dict[str, list[str]] = {}
    for name, condition in request.query_params.multi_items():
        if name.startswith(FILTER_PREFIX):
            filters.setdefault(name.removeprefix(FILTER_PREFIX), []).append(condition)
    return Wanted(search=search, filters=filters, sort=sort, order=order)


WantedRows = Annotated[Wanted, Depends(_wanted)]


async def find_page(access: Access, request_id: str, result_id: str, offset: int, limit: int, wanted: Wanted) -> Page:
    read = partial(access.reader.page, request_id, result_id, offset, limit, **wanted)
    if not wanted["search"] and not wanted["filters"] and wanted["sort"] is None:
        return await anyio.to_thread.run_sync(read)
    # Waiting here leaves the threads to plain pages.
    async with slots_for("finding", FINDING_AT_ONCE, FINDING_AT_ONCE).taken(access.tenant_id):
        return await anyio.to_thread.run_sync(read)


@contextmanager
def refused_as_422() -> Iterator[None]:
    try:
        yield
    except BadSelection as error:
        raise HTTPException(422, str(error)) from None
