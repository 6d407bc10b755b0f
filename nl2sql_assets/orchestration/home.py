"""A project's Dagster home, which the command line, the UI and the workers all open."""

import copy
import shutil
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nl2sql_assets.databases.connections import create_engine
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.orchestration.defs.names import PARTITION_TAG
from nl2sql_assets.orchestration.defs.storage import home_of, instance_url, storage_errors
from nl2sql_assets.orchestration.versions import is_tested
from nl2sql_assets.project.folder import Project

_INSTANCE_URL = "NL2SQL_INSTANCE_URL"
_SHARED_STORAGE = {"postgres": {"postgres_url": {"env": _INSTANCE_URL}}}
_INSTANCE_CLASS = {"module": "nl2sql_assets.orchestration.instance", "class": "Instance"}
# Dagster's usual storage looks for a file for each run, and ours keeps all events in index.db.
_ONE_EVENT_FILE = {"module": "dagster._core.storage.event_log", "class": "ConsolidatedSqliteEventLogStorage"}
_CREATION_LOCK = 0x6E6C3264


def instance_environment(project: Project) -> dict[str, str]:
    """What a process needs that opens the home through its dagster.yaml, which holds no password."""
    url = instance_url(project)
    return {} if url is None else {_INSTANCE_URL: url.render_as_string(hide_password=False)}


def open_instance(project: Project) -> dg.DagsterInstance:
    home = home_of(project)
    url = instance_url(project)
    try:
        with storage_errors(project):
            home.mkdir(parents=True, exist_ok=True)
            # Dagster creates its tables one by one, and guards against neither a second process nor a kill.
            with FileLock(home / "creating.lock"):
                # Passed on, as Dagster takes the file's path for a glob pattern and misses it under `data [2025]`.
                settings = _write_settings(project, home / "dagster.yaml")
                instance = _open_on_sqlite(home, settings) if url is None else _open_on_postgres(home, settings, url)
    except (YAMLError, dg.DagsterError):
        raise ConfigError(
            f"Dagster refuses {home / 'dagster.yaml'}. Correct it, or delete it for a fresh one."
        ) from None
    if not is_tested() and "dagster_handler_config" not in (settings.get("python_logs") or {}):
        # With nothing to configure, this still closes the host's log handlers for each run, and can deadlock threads.
        instance.get_yaml_python_handlers = list  # type: ignore[method-assign]
    return instance


def _open_on_sqlite(home: Path, settings: dict[str, Any]) -> dg.DagsterInstance:
    if not (home / "history").exists():
        draft = home / "unfinished"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        dg.DagsterInstance.local_temp(str(draft)).dispose()
        _widen_pages(draft / "history" / "runs" / "index.db")
        for name in ("schedules", "history"):
            if not (home / name).exists():
                (draft / name).rename(home / name)
        shutil.rmtree(draft)
    stock_name = home / "history" / "runs" / "event_log.db"
    if not is_tested() and not stock_name.exists():
        stock_name.symlink_to("index.db")
    return dg.DagsterInstance.local_temp(str(home), settings)


def _widen_pages(path: Path) -> None:
    """For a new event database. Events take one to five kilobytes, and leave a fifth of the usual pages unused."""
    with closing(sqlite3.connect(path)) as database:
        database.executescript("PRAGMA journal_mode = DELETE; PRAGMA page_size = 8192; VACUUM")
        database.execute("PRAGMA journal_mode = WAL")


def _open_on_postgres(home: Path, settings: dict[str, Any], url: sa.URL) -> dg.DagsterInstance:
    # Left to create its tables, Dagster looks for them over three new connections, in every step.
    storage = {"postgres_url": url.render_as_string(hide_password=False), "should_autocreate_tables": not is_tested()}
    settings = settings | {"storage": {"postgres": storage}}
    with create_engine(url, writable=True).begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        if not is_tested() or sa.inspect(connection).has_table("runs"):
            return dg.DagsterInstance.local_temp(str(home), settings)
        from nl2sql_assets.orchestration.embedded import internals

        internals.create_postgres_tables(connection)
    instance = dg.DagsterInstance.local_temp(str(home), settings)
    internals.record_data_migrations(instance)
    return instance


def _write_settings(project: Project, path: Path) -> dict[str, Any]:
    """Keep our settings current, and leave the user's other edits alone."""
    yaml = YAML()
    source = path if path.exists() else files(__package__) / "dagster.yaml"
    settings = yaml.load(source.read_text("utf-8")) or {}
    before = copy.deepcopy(settings)
    execution = project.config.execution
    if settings.get("event_log_storage", {}).get("class") == _ONE_EVENT_FILE["class"]:
        del settings["event_log_storage"]
    if is_tested():
        settings.setdefault("instance_class", _INSTANCE_CLASS)
    else:
        _use_stock_instance(settings, path.parent, is_shared=execution.instance_url is not None)
    if execution.instance_url is not None:
        settings["storage"] = _SHARED_STORAGE
    elif settings.get("storage") == _SHARED_STORAGE:
        del settings["storage"]
    if queue := settings.get("run_coordinator", {}).get("config"):
        _limit_tenants(queue, execution.max_runs_per_tenant)
    if settings != before or not path.exists():
        draft = path.with_suffix(".unfinished")
        yaml.dump(settings, draft)
        draft.replace(path)
    return dict(YAML(typ="safe").load(path))


def _use_stock_instance(settings: dict[str, Any], home: Path, *, is_shared: bool) -> None:
    if settings.get("instance_class") == _INSTANCE_CLASS:
        del settings["instance_class"]
    if not is_shared and settings.get("storage", _SHARED_STORAGE) == _SHARED_STORAGE:
        settings.setdefault("event_log_storage", _ONE_EVENT_FILE | {"config": {"base_dir": str(home / "history/runs")}})


def _limit_tenants(queue: dict[str, Any], limit: int | None) -> None:
    """A tenant's further runs wait in Dagster's queue, where they take no place from other tenants."""
    limits = [entry for entry in queue.pop("tag_concurrency_limits", []) if entry.get("key") != PARTITION_TAG]
    if limit is not None:
        limits.append({"key": PARTITION_TAG, "value": {"applyLimitPerUniqueValue": True}, "limit": limit})
    if limits:
        queue["tag_concurrency_limits"] = limits
