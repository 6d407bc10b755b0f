"""The viewer's templates, as responses that can load and run nothing."""

import base64
import hashlib
from importlib.resources import files
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request
from fastapi.responses import HTMLResponse

from nl2sql_assets.service import formatting
from nl2sql_assets.service.access import Caller

_STYLE = (files(__package__) / "templates" / "viewer.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; "
    "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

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
    is_numeric=formatting.is_numeric,
    moment=formatting.moment,
    number=formatting.number,
    time_left=formatting.time_left,
)


def render(request: Request, template: str, caller: Caller | None, status: int = 200, **values: Any) -> HTMLResponse:
    # Links are relative, so that they hold behind a proxy that adds a path prefix.
    root = "../" * (request.scope["raw_path"].count(b"/") - 1) or "./"

    def link(path: str = "", **query: Any) -> str:
        query = {"tenant": caller.tenant_id, **query} if caller else query
        return root + path + (f"?{urlencode(query)}" if query else "")

    page = _templates.get_template(template).render(style=_STYLE, root=root, link=link, caller=caller, **values)
    return HTMLResponse(page, status, {"Content-Security-Policy": _POLICY})
