"""The page to ask on: the catalog beside a box for a statement."""

from collections.abc import Mapping, Sequence
from functools import partial

from fastapi import APIRouter, HTTPException, Request, Response
from fastapi.responses import RedirectResponse

from nl2sql_assets.project.plan import ANSWER
from nl2sql_assets.service.auth.access import Access, Identified, refuse_another_site
from nl2sql_assets.service.calls import CatalogCall, RunCall, parse_call, read_form
from nl2sql_assets.service.gateway import Gateway
from nl2sql_assets.service.notices import Notice
from nl2sql_assets.service.refusals import Refusal
from nl2sql_assets.service.viewer.rendering import link_to, render
from nl2sql_assets.service.viewer.request_story import story_of

_MOST_TABLES = 100

router = APIRouter(include_in_schema=False)


@router.get("/ask")
async def ask_page(request: Request, access: Identified, like: str | None = None) -> Response:
    """`like` is a request whose statement the box starts with."""
    gateway = _gateway(request, access)
    story = await gateway.read(access, partial(story_of, access, like)) if like else None
    return await _page(request, access, {"sql": story.sql or "", "question": story.question or ""} if story else {})


@router.post("/ask")
async def ask(request: Request, access: Identified) -> Response:
    refuse_another_site(request)
    gateway, form = _gateway(request, access), await read_form(request)
    if "find" in form:
        return await _page(request, access, form)
    try:
        call = parse_call(RunCall, {"sql": form.get("sql", ""), "question": form.get("question", "").strip() or None})
        status = await gateway.run(access, call)
    except Refusal as refusal:
        return await _page(request, access, form, refusal.status, errors=[refusal.body.detail])
    if status.errors:
        return await _page(request, access, form, 422, errors=[error.message for error in status.errors])
    if status.warnings:
        warnings = [Notice(None, each.column, each.message) for each in status.warnings]
        return await _page(request, access, form, warnings=warnings, answered=status.request_id)
    # Until it is published, this leads on to the request's page.
    return RedirectResponse(link_to(request, access, f"requests/{status.request_id}/{ANSWER}"), 303)


def _gateway(request: Request, access: Access) -> Gateway:
    if access.workspace.project.config.service.runs != "adhoc":
        raise HTTPException(403, "Questions cannot be asked here. The operator can set service.runs to adhoc.")
    return request.app.state.gateway


async def _page(
    request: Request,
    access: Access,
    form: Mapping[str, str],
    status: int = 200,
    *,
    errors: Sequence[str] = (),
    warnings: Sequence[Notice] = (),
    answered: str | None = None,
) -> Response:
    gateway, search = _gateway(request, access), form.get("search", "")[:200]
    catalog = await gateway.catalog(access, CatalogCall(search=search))
    tables = [
        (f"{name}.{key}", table) for name, each in catalog.datasources.items() for key, table in each.tables.items()
    ]
    shown = {"catalog": catalog, "tables": tables[:_MOST_TABLES], "hidden": len(tables[_MOST_TABLES:])}
    typed = {"sql": form.get("sql", ""), "question": form.get("question", ""), "search": search}
    told = {"errors": errors, "warnings": warnings, "answered": answered}
    return await gateway.read(access, lambda: render(request, "ask.html", access, status, **shown, **typed, **told))
