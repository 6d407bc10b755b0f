"""The viewer's templates, as responses that can load and run nothing."""

import base64
import hashlib
from collections.abc import Iterable
from functools import partial
from importlib.resources import files
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from nl2sql_assets.service.auth.access import Access
from nl2sql_assets.service.viewer import formatting
from nl2sql_assets.service.viewer.plan_graph import BOX_HEIGHT, BOX_WIDTH
from nl2sql_assets.storage.artifacts.workbook import MAX_SHEET_ROWS

_STYLE = (files(__package__) / "templates" / "viewer.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; form-action 'self'; base-uri 'none'"

_NOBODY = "'none'"

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters.update(
    cell=formatting.cell,
    counted=formatting.counted,
    in_words=formatting.in_words,
    is_numeric=formatting.is_numeric,
    moment=formatting.moment,
    number=formatting.number,
    seconds=formatting.seconds,
    short_number=formatting.short_number,
    shortened=formatting.shortened,
    time_left=formatting.time_left,
)
_templates.globals.update(max_sheet_rows=MAX_SHEET_ROWS, box_width=BOX_WIDTH, box_height=BOX_HEIGHT)


def link_to(request: Request, access: Access | None, path: str = "", query: Iterable[tuple[str, object]] = ()) -> str:
    """It names the tenant, so that it never leads to another tenant's request of the same id."""
    pairs = [("tenant", access.tenant_id), *query] if access else list(query)
    pairs += [("link", access.link)] if access and access.link else []
    return _root(request) + path + (f"?{urlencode(pairs, safe=':')}" if pairs else "")


def render(request: Request, template: str, access: Access | None, status: int = 200, **values: object) -> HTMLResponse:
    link = partial(link_to, request, access)
    may_ask = access and not access.link and access.workspace.project.config.service.runs == "adhoc"
    page = _templates.get_template(template).render(
        style=_STYLE, root=_root(request), link=link, access=access, may_ask=may_ask, **values
    )
    # Another site could trick somebody into pressing a button on any page but a link's.
    framers = " ".join(access.workspace.project.config.service.origins) if access and access.link else ""
    return HTMLResponse(page, status, {"Content-Security-Policy": f"{_POLICY}; frame-ancestors {framers or _NOBODY}"})


def _root(request: Request) -> str:
    """Links are relative, so that they hold behind a proxy that adds a path prefix."""
    return "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"
