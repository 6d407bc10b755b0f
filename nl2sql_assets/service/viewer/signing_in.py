"""Signing in to the viewer, as another, and out."""

from contextlib import suppress

from anyio import to_thread
from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import RedirectResponse

from nl2sql_assets.service.auth.access import (
    Access,
    OtherTenant,
    TenantNotNamed,
    Unauthorized,
    admitted,
    holder_of,
    identify,
    refuse_another_site,
)
from nl2sql_assets.service.auth.cookies import keep_token
from nl2sql_assets.service.calls import read_form
from nl2sql_assets.service.viewer.rendering import render

router = APIRouter(include_in_schema=False, dependencies=[Depends(admitted)])

_WRONG = "That token is wrong, or has expired. Check that you pasted all of it, or get a new one."


@router.get("/signin")
@router.get("/switch")
def sign_in_page(request: Request, to: str = "") -> Response:
    return render(request, "sign_in.html", _signed_in(request), to=to, problem=None)


@router.post("/signin")
async def sign_in(request: Request) -> Response:
    """A wrong token leaves whoever is signed in as they are."""
    refuse_another_site(request)
    form = await read_form(request)
    token, to = form.get("token", "").strip().encode(), form.get("to", "")
    access = await to_thread.run_sync(lambda: holder_of(admitted(request), token))
    if access is None:
        return render(
            request, "sign_in.html", await to_thread.run_sync(_signed_in, request), 401, to=to, problem=_WRONG
        )
    # Whatever follows "./" is a path on this host.
    response = RedirectResponse(f"./{to}", 303)
    keep_token(request, response, token, access.expires_at)
    return response


@router.get("/signout")
def sign_out_page(request: Request) -> Response:
    return render(request, "sign_out.html", _signed_in(request))


@router.post("/signout")
def sign_out(request: Request) -> Response:
    refuse_another_site(request)
    response = RedirectResponse("./signout", 303)
    keep_token(request, response, b"")
    return response


def _signed_in(request: Request) -> Access | None:
    try:
        with suppress(Unauthorized, TenantNotNamed):
            return identify(request)
    except OtherTenant as other:
        return other.access
    return None
