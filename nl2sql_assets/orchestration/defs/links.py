"""Links from Dagster to the viewer."""

from pathlib import Path
from urllib.parse import quote, urlencode

from nl2sql_assets.project.folder import Project

_DEFAULT = "http://127.0.0.1:8000"


def viewer_url(base_url: str, tenant_id: str, request_id: str, result_id: str | None = None) -> str:
    """A request's page, or one result's. Where tenants have tokens, the browser asks for this tenant's."""
    ids = "/".join(quote(part, safe="") for part in (request_id, result_id) if part is not None)
    return f"{base_url.rstrip('/')}/requests/{ids}?{urlencode({'tenant': tenant_id})}"


def service_url(project: Project) -> str:
    return project.config.results.service_url or last_service_url(project)


def last_service_url(project: Project) -> str:
    """Where links pointed when `ui` last started."""
    note = _note(project)
    return note.read_text("utf-8") if note.exists() else _DEFAULT


def remember_service_url(project: Project, url: str) -> None:
    _note(project).write_text(url, "utf-8")


def _note(project: Project) -> Path:
    return project.storage_path / "dagster" / "service-url"
