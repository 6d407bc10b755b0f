"""From `storage.results` to a store."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from nl2sql_assets.errors import nearest
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.model import parse_model
from nl2sql_assets.stores.protocol import ResultStore

_AT = ("storage", "results")
_ENTRY_POINT_GROUP = "nl2sql_assets.stores"
# By name, so that a store's libraries load only when it is used.
_BUILT_IN = {
    "local": "nl2sql_assets.stores.local:LocalResultStore",
    "s3": "nl2sql_assets.stores.s3:S3ResultStore",
}
_added: dict[str, type] = {}


def add_store(name: str, cls: type) -> None:
    """Make a store class available as `storage.results.type: <name>` in this process."""
    _added[name] = cls


def build_store(project: Project) -> ResultStore:
    options = project.environment.resolve(project.config.storage.results.model_dump(), _AT)
    cls = _store_class(project, options.pop("type"))
    config = parse_model(cls.config_model, options, project.document, _AT)
    store: ResultStore = cls.from_config(config, folder=project.storage_path)
    return store


def _store_class(project: Project, name: str) -> Any:
    if name in _added:
        return _added[name]
    if name in _BUILT_IN or ":" in name:
        return resolve_name(_BUILT_IN.get(name, name))
    installed = entry_points(group=_ENTRY_POINT_GROUP)
    if name in installed.names:
        return installed[name].load()
    known = [*_BUILT_IN, *_added, *installed.names]
    raise project.document.error((*_AT, "type"), f"there is no store '{name}'. {nearest(name, known)}")
