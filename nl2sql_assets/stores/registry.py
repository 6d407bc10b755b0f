"""From `storage.results` to a store."""

from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import Any

from pydantic import BaseModel

from nl2sql_assets.errors import ConfigError, Nl2sqlError, nearest
from nl2sql_assets.project.environment import REFERENCE
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.model import Age, Model, parse_model
from nl2sql_assets.project.modules import load_class
from nl2sql_assets.stores.guard import describe
from nl2sql_assets.stores.protocol import REQUIRED_METHODS, ResultStore, lacking

_AT = ("storage", "results")
_AGE = "max_age_days"
_ENTRY_POINT_GROUP = "nl2sql_assets.stores"
# By name, so that a store's libraries load only when it is used.
_BUILT_IN = {
    "local": "nl2sql_assets.stores.local:LocalResultStore",
    "s3": "nl2sql_assets.stores.s3:S3ResultStore",
}
_added: dict[str, type] = {}


class _Retention(Model):
    """What every store takes, whether or not its own settings mention it."""

    max_age_days: Age | None = None


def add_store(name: str, cls: type) -> None:
    """Make a store class available as `storage.results.type: <name>` in this process."""
    if name in _BUILT_IN:
        raise ConfigError(f"'{name}' is a built-in store. Add yours under another name.")
    if problem := _unfit(cls):
        raise ConfigError(f"Cannot add the store '{name}': {problem}")
    _added[name] = cls


def build_store(project: Project) -> ResultStore:
    cls = store_class(project)
    config = _config(project, cls)
    try:
        store: ResultStore = cls() if config is None else cls.from_config(config, folder=project.storage_path)
    except Nl2sqlError:
        raise
    except Exception as error:
        remedy = "Check its settings." if config else "To pass it settings, give it config_model and from_config."
        raise project.document.error(_AT, f"building {cls.__name__} raised {describe(error)}. {remedy}") from None
    if missing := lacking(store, REQUIRED_METHODS):
        raise project.document.error(_AT, f"what from_config returned has no {', '.join(missing)}. Return the store.")
    return store


def check_options(project: Project) -> None:
    """Refuse a wrong type, key or value without building the store. Secrets need not be set yet."""
    cls = store_class(project)
    _check_keys(project, cls)
    if not REFERENCE.search(repr(project.config.storage.results.model_extra)):
        _config(project, cls)


def configured_age(project: Project, store: ResultStore) -> float | None:
    """The max_age_days of a store built from this project: as written, else the store's own, else its default."""
    if _AGE in (project.config.storage.results.model_extra or {}):
        return _written_age(project)
    holder = store if hasattr(store, _AGE) else _config(project, store_class(project))
    return getattr(holder, _AGE, None)


def store_class(project: Project) -> Any:
    at = (*_AT, "type")
    name = project.store_type()
    if name in _added:
        return _added[name]
    target = _BUILT_IN.get(name, name)
    if ":" not in target:
        installed = entry_points(group=_ENTRY_POINT_GROUP)
        if name not in installed.names:
            offer = nearest(name, [*_BUILT_IN, *_added, *installed.names])
            raise project.document.error(at, f"there is no store '{name}'. {offer} Or write pkg.module:Class.")
        target = f"{installed[name].module}:{installed[name].attr}"
    try:
        cls = resolve_name(target) if name in _BUILT_IN else load_class(project.folder, target)
    except Exception as error:
        raise project.document.error(
            at, f"cannot load {target}: {describe(error)}. Check the name, and that Python can import its module."
        ) from None
    if problem := _unfit(cls):
        raise project.document.error(at, problem)
    return cls


def _unfit(cls: object) -> str | None:
    if not isinstance(cls, type):
        return "this is not a class. Name the store's class."
    if missing := lacking(cls, REQUIRED_METHODS):
        return f"{cls.__name__} has no {', '.join(missing)}. A store needs {', '.join(REQUIRED_METHODS)}."
    model = getattr(cls, "config_model", None)
    has_model = isinstance(model, type) and issubclass(model, BaseModel)
    if has_model != hasattr(cls, "from_config"):
        return f"{cls.__name__} needs both config_model (a pydantic model) and from_config, or neither."
    return None


def _config(project: Project, cls: Any) -> BaseModel | None:
    _check_keys(project, cls)
    _written_age(project)
    if not hasattr(cls, "from_config"):
        return None
    declared = _declared(cls)
    options = project.environment.resolve(project.config.storage.results.model_dump(), _AT)
    options = {key: value for key, value in options.items() if key in declared or key not in ("type", _AGE)}
    config: BaseModel = parse_model(cls.config_model, options, project.document, _AT)
    return config


def _written_age(project: Project) -> float | None:
    written = {_AGE: getattr(project.config.storage.results, _AGE, None)}
    return parse_model(_Retention, project.environment.resolve(written, _AT), project.document, _AT).max_age_days


def _check_keys(project: Project, cls: Any) -> None:
    # pydantic's default is to drop unknown keys, which would hide a misspelt one.
    if hasattr(cls, "from_config") and cls.config_model.model_config.get("extra") == "allow":
        return
    known = {*_declared(cls), _AGE}
    for key in project.config.storage.results.model_extra or {}:
        if key not in known:
            raise project.document.error((*_AT, key), f"unknown key. {nearest(key, known)}")


def _declared(cls: Any) -> set[str]:
    fields = cls.config_model.model_fields if hasattr(cls, "from_config") else {}
    return {info.alias or name for name, info in fields.items()}
