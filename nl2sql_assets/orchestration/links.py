"""Addresses of the viewer's pages."""

from urllib.parse import quote, urlencode


def viewer_url(base_url: str, tenant_id: str, request_id: str, result_id: str | None = None) -> str:
    """A request's page, or one result's. Where tenants have tokens, the browser asks for this tenant's."""
    ids = "/".join(quote(part, safe="") for part in (request_id, result_id) if part is not None)
    return f"{base_url.rstrip('/')}/requests/{ids}?{urlencode({'tenant': tenant_id})}"
