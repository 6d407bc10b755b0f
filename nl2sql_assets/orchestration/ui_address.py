"""Where links from Dagster to the viewer point."""

from pathlib import Path

from nl2sql_assets.project.folder import Project

_DEFAULT = "http://127.0.0.1:8000"


def service_url(project: Project) -> str:
    """The configured address, else that of the last `ui`."""
    remembered = _note(project)
    return project.config.results.service_url or (remembered.read_text("utf-8") if remembered.exists() else _DEFAULT)


def remember_service_url(project: Project, url: str) -> None:
    _note(project).write_text(url, "utf-8")


def _note(project: Project) -> Path:
    return project.storage_path / "dagster" / "service-url"
