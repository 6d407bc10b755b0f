"""The viewer's pages: a tenant's requests, one request, and one result with its downloads."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import anyio
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import RedirectResponse

from nl2sql_assets.errors import ConfigError, ResultNotFound, StoreError
from nl2sql_assets.service.api.results import MEDIA_TYPES, Offset, checked_since, download, request_list
from nl2sql_assets.service.auth.access import Access, Identified
from nl2sql_assets.service.finding import Wanted, WantedRows, find_page
from nl2sql_assets.service.notices import truncation_notices, upstream_of, warning_notices
from nl2sql_assets.service.viewer.charts import MAX_CHART_ROWS, NoChart, charts_of
from nl2sql_assets.service.viewer.plan_graph import draw_plan
from nl2sql_assets.service.viewer.rendering import link_to, render
from nl2sql_assets.service.viewer.request_story import inputs_of, story_of
from nl2sql_assets.service.viewer.table_view import OPERATOR_WORDS, PAGE_ROWS, Pager, TableView
from nl2sql_assets.storage.artifacts.models import Manifest, Page, ResultSummary
from nl2sql_assets.storage.artifacts.reader import MAX_PAGE_ROWS
from nl2sql_assets.storage.artifacts.selection import BadSelection
from nl2sql_assets.storage.retention.listing import ListedState, Listing
from nl2sql_assets.storage.retention.settings import expiry

Positive = Annotated[int, Query(ge=1)]
router = APIRouter(include_in_schema=False)


@router.get("/")
def requests_page(
    request: Request,
    access: Identified,
    offset: Offset = 0,
    limit: Positive = PAGE_ROWS,
    plan: str = "",
    since: str = "",
    state: ListedState = "any",
) -> Response:
    listing = Listing(
        access.workspace, access.tenant_id, plan.strip() or None, checked_since(since, access.caller.time_zone), state
    )
    try:
        total = listing.total()
    except (StoreError, ConfigError):
        if state != "any":
            raise
        # With no state database, the store still tells what is published.
        listing = replace(listing, state="published")
        total = listing.total()
    found = request_list(listing, offset, limit)
    chosen = {"plan": plan, "since": since, "state": state}
    return render(request, "requests.html", access, listing=found, total=total, chosen=chosen)


@router.get("/requests/{request_id}")
def request_page(request: Request, access: Identified, request_id: str) -> Response:
    story = story_of(access, request_id)
    return render(
        request,
        "request.html",
        access,
        story=story,
        drawing=draw_plan(story.steps),
        expires_at=expiry(access.workspace, access.tenant_id, story.created_at),
        cuts=truncation_notices(story.manifest) if story.manifest else [],
        warnings=warning_notices(story.manifest) if story.manifest else [],
    )


def _saving_as(extension: str) -> Callable[..., Response]:
    def save(access: Identified, request_id: str, result_id: str, wanted: WantedRows, raw: bool = False) -> Response:
        manifest = access.reader.manifest(request_id)
        name = _file_stem(access, manifest, _result(manifest, result_id))
        options = {**wanted, "raw": raw, "bom": True} if extension == "csv" else wanted
        return download(access, request_id, result_id, extension, options, f"{name}.{extension}")

    return save


# Before the page, whose result_id would match their extensions too.
for _extension in MEDIA_TYPES:
    router.add_api_route(f"/requests/{{request_id}}/{{result_id}}.{_extension}", _saving_as(_extension))


@router.get("/requests/{request_id}/{result_id}")
async def result_page(
    request: Request,
    access: Identified,
    request_id: str,
    result_id: str,
    wanted: WantedRows,
    offset: Offset = 0,
    limit: Positive = PAGE_ROWS,
    # What the forms add. They lead on to the view's own address.
    column: str | None = None,
    op: str = "eq",
    value: str = "",
    page: Annotated[int | None, Query(ge=1)] = None,
) -> Response:
    manifest = await anyio.to_thread.run_sync(_manifest_if_published, access, request_id)
    if manifest is None:
        return RedirectResponse(link_to(request, access, f"requests/{request_id}"))
    result = _result(manifest, result_id)
    view = TableView.of(wanted, offset, min(limit, MAX_PAGE_ROWS))
    unplaced = value.strip() if column == "" else ""
    if (column is not None or page is not None) and not unplaced:
        find = partial(_has_rows, access, request_id, result_id)
        # Blanks around what was pasted count only where the rows have them too.
        if view.search != view.search.strip() and not await find(search=view.search):
            view = replace(view, search=view.search.strip())
        if column:
            is_as_typed = value == value.strip() or await find(filters={column: [f"eq:{value}"]})
            view = view.with_filter(column, op, value if is_as_typed else value.strip())
        view = view.at(((page or 1) - 1) * view.limit)
        return RedirectResponse(link_to(request, access, f"requests/{request_id}/{result_id}", view.query))
    show = partial(_result_response, request, access, manifest, result, view, unplaced=unplaced)
    try:
        found = await find_page(access, request_id, result_id, offset, limit, wanted)
    except BadSelection as refusal:
        return await anyio.to_thread.run_sync(partial(show, refusal=str(refusal)))
    charted = await _all_if_few(access, found, wanted)
    return await anyio.to_thread.run_sync(partial(show, page=found, charted=charted))


async def _has_rows(access: Access, request_id: str, result_id: str, **narrowed: Any) -> bool:
    wanted = Wanted(search=narrowed.get("search", ""), filters=narrowed.get("filters", {}), sort=None, order="asc")
    with suppress(BadSelection):
        return bool((await find_page(access, request_id, result_id, 0, 1, wanted)).rows)
    return False


def _manifest_if_published(access: Access, request_id: str) -> Manifest | None:
    """None for a request that exists and has no results, or none yet."""
    with suppress(ResultNotFound):
        return access.reader.manifest(request_id)
    return story_of(access, request_id).manifest


def _result(manifest: Manifest, result_id: str) -> ResultSummary:
    for result in manifest.results:
        if result.node_id == result_id:
            return result
    raise ResultNotFound


def _file_stem(access: Access, manifest: Manifest, result: ResultSummary) -> str:
    parts = [access.tenant_id, manifest.plan, result.node_id]
    if manifest.created_at:
        parts.append(f"{manifest.created_at.astimezone(ZoneInfo(access.caller.time_zone or 'UTC')):%Y-%m-%d}")
    # The start of a generated id is enough to tell two runs of one day apart.
    parts.append(re.sub(r"(?<=^[0-9a-f]{8})(-[0-9a-f]{4}){3}-[0-9a-f]{12}$", "", manifest.request_id))
    if result.truncated:
        parts.append("truncated")
    return re.sub(r"[^A-Za-z0-9_-]+", "-", "_".join(filter(None, parts)))


async def _all_if_few(access: Access, page: Page, wanted: Wanted) -> Page | None:
    """A chart shows all the rows that match, and not one page of them."""
    if page.total_rows > MAX_CHART_ROWS:
        return None
    if len(page.rows) < page.total_rows:
        page = await find_page(access, page.request_id, page.result_id, 0, MAX_CHART_ROWS, wanted)
    return page if page.next_offset is None else None


def _result_response(
    request: Request,
    access: Access,
    manifest: Manifest,
    result: ResultSummary,
    view: TableView,
    *,
    page: Page | None = None,
    charted: Page | None = None,
    refusal: str | None = None,
    unplaced: str = "",
) -> Response:
    """`unplaced` is a filter's value that came with no column."""
    try:
        charts, no_chart = charts_of(charted), ""
    except NoChart as reason:
        charts, no_chart = [], str(reason)
    upstream = upstream_of(result.node_id, manifest, inputs_of(access, manifest))
    types = result.types or [""] * len(result.columns)
    return render(
        request,
        "result.html",
        access,
        422 if refusal else 200,
        manifest=manifest,
        result=result,
        types=types,
        view=view,
        page=page,
        pager=Pager.of(page) if page else None,
        refusal=refusal,
        operators=OPERATOR_WORDS,
        charts=charts,
        no_chart=no_chart,
        unplaced=unplaced,
        cuts=truncation_notices(manifest, upstream),
        warnings=warning_notices(manifest, upstream),
        expires_at=expiry(access.workspace, access.tenant_id, manifest.created_at),
    )
