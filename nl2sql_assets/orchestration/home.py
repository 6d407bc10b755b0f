"""A project's Dagster home, which the command line, the UI and the workers all open."""

import copy
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

import dagster as dg
import sqlalchemy as sa
from filelock import FileLock
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from nl2sql_assets.databases.connections import connection_failure, create_engine, parse_url
from nl2sql_assets.errors import ConfigError, StoreError
from nl2sql_assets.orchestration.instance import Instance
from nl2sql_assets.orchestration.internals import create_postgres_tables, instance_from_home, record_data_migrations
from nl2sql_assets.orchestration.partitions import PARTITION_TAG
from nl2sql_assets.orchestration.sqlite_storage import widen_pages
from nl2sql_assets.project.folder import Project

_INSTANCE_URL = "NL2SQL_INSTANCE_URL"
_SHARED_STORAGE = {"postgres": {"postgres_url": {"env": _INSTANCE_URL}}}
_INSTANCE_CLASS = {"module": Instance.__module__, "class": Instance.__name__}
_CREATION_LOCK = 0x6E6C3264


def home_of(project: Project) -> Path:
    return project.storage_path / "dagster"


def instance_environment(project: Project) -> dict[str, str]:
    """What a process needs that opens the home through its dagster.yaml, which holds no password."""
    url = _instance_url(project)
    return {} if url is None else {_INSTANCE_URL: url.render_as_string(hide_password=False)}


def open_instance(project: Project) -> dg.DagsterInstance:
    home = home_of(project)
    url = _instance_url(project)
    try:
        with storage_errors(project):
            home.mkdir(parents=True, exist_ok=True)
            # Dagster creates its tables one by one, and guards against neither a second process nor a kill.
            with FileLock(home / "creating.lock"):
                _write_settings(project, home / "dagster.yaml")
                return _open_on_sqlite(home) if url is None else _open_on_postgres(home, url)
    except (YAMLError, dg.DagsterError):
        raise ConfigError(
            f"Dagster refuses {home / 'dagster.yaml'}. Correct it, or delete it for a fresh one."
        ) from None


@contextmanager
def storage_errors(project: Project) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, sa.exc.SQLAlchemyError) as error:
        reason = connection_failure(error, _instance_url(project) or sa.URL.create("sqlite"))
        raise StoreError(
            f"Dagster's storage failed: {reason}. "
            f"Check the space and permissions of {home_of(project)}, and execution.instance_url."
        ) from None


def _instance_url(project: Project) -> sa.URL | None:
    written = project.config.execution.instance_url
    if written is None:
        return None
    resolved = project.environment.resolve(written, ("execution", "instance_url"))
    return parse_url(resolved, project.folder, "instance_url")


def _open_on_sqlite(home: Path) -> dg.DagsterInstance:
    if not (home / "history").exists():
        draft = home / "unfinished"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        dg.DagsterInstance.local_temp(str(draft)).dispose()
        widen_pages(draft / "history" / "runs" / "index.db")
        for name in ("schedules", "history"):
            if not (home / name).exists():
                (draft / name).rename(home / name)
        shutil.rmtree(draft)
    return instance_from_home(home, {})


def _open_on_postgres(home: Path, url: sa.URL) -> dg.DagsterInstance:
    with create_engine(url, writable=True).begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        is_new = not sa.inspect(connection).has_table("runs")
        if is_new:
            create_postgres_tables(connection)
    # Or Dagster would look for its tables over three new connections, in every step.
    storage = {"postgres_url": url.render_as_string(hide_password=False), "should_autocreate_tables": False}
    instance = instance_from_home(home, {"storage": {"postgres": storage}})
    if is_new:
        record_data_migrations(instance)
    return instance


def _write_settings(project: Project, path: Path) -> None:
    """Keep our settings current, and leave the user's other edits alone."""
    yaml = YAML()
    source = path if path.exists() else files(__package__) / "dagster.yaml"
    settings = yaml.load(source.read_text("utf-8")) or {}
    before = copy.deepcopy(settings)
    execution = project.config.execution
    settings.setdefault("instance_class", _INSTANCE_CLASS)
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


def _limit_tenants(queue: dict[str, Any], limit: int | None) -> None:
    """A tenant's further runs wait in Dagster's queue, where they take no place from other tenants."""
    limits = [entry for entry in queue.pop("tag_concurrency_limits", []) if entry.get("key") != PARTITION_TAG]
    if limit is not None:
        limits.append({"key": PARTITION_TAG, "value": {"applyLimitPerUniqueValue": True}, "limit": limit})
    if limits:
        queue["tag_concurrency_limits"] = limits
