"""A project's Dagster home, which the command line, the UI and the workers all open."""

import copy
import os
import shutil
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
from nl2sql_assets.orchestration.internals import create_postgres_tables, record_data_migrations
from nl2sql_assets.project.folder import Project

PARTITION_TAG = "dagster/partition"
_INSTANCE_URL = "NL2SQL_INSTANCE_URL"
_CREATION_LOCK = 0x6E6C3264


def home_of(project: Project) -> Path:
    return project.storage_path / "dagster"


def open_instance(project: Project) -> dg.DagsterInstance:
    """Also sets, in this process's environment, what child processes need to open it."""
    home, at = home_of(project), ("execution", "instance_url")
    url = None
    if project.config.execution.instance_url is not None:
        url = parse_url(project.environment.resolve(project.config.execution.instance_url, at), project.folder, at[1])
        # Through the environment, so that the password is in no file, run config or message to a worker.
        os.environ[_INSTANCE_URL] = url.render_as_string(hide_password=False)
    try:
        home.mkdir(parents=True, exist_ok=True)
        # Dagster creates its tables one by one. It guards neither against a second process nor against being killed.
        with FileLock(home / "creating.lock"):
            _write_settings(project, home / "dagster.yaml")
            return _open_on_sqlite(home) if url is None else _open_on_postgres(home, url)
    except (YAMLError, dg.DagsterError):
        raise ConfigError(
            f"Dagster refuses {home / 'dagster.yaml'}. Correct it, or delete it for a fresh one."
        ) from None
    except (OSError, sa.exc.SQLAlchemyError) as error:
        reason = connection_failure(error, url or sa.URL.create("sqlite"))
        raise StoreError(f"Cannot open Dagster's storage: {reason}. Check {home} and execution.instance_url.") from None


def _open_on_sqlite(home: Path) -> dg.DagsterInstance:
    if not (home / "history").exists():
        draft = home / "unfinished"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir()
        dg.DagsterInstance.local_temp(str(draft)).dispose()
        for name in ("schedules", "history"):
            if not (home / name).exists():
                (draft / name).rename(home / name)
        shutil.rmtree(draft)
    return dg.DagsterInstance.from_config(str(home))


def _open_on_postgres(home: Path, url: sa.URL) -> dg.DagsterInstance:
    with create_engine(url, writable=True).begin() as connection:
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(_CREATION_LOCK)))
        if new := not sa.inspect(connection).has_table("runs"):
            create_postgres_tables(connection)
    instance = dg.DagsterInstance.from_config(str(home))
    if new:
        record_data_migrations(instance)
    return instance


def _write_settings(project: Project, path: Path) -> None:
    """Keep the two settings that follow nl2sql.yaml current, and leave the user's other edits alone."""
    yaml = YAML()
    text = path.read_text("utf-8") if path.exists() else (files(__package__) / "dagster.yaml").read_text("utf-8")
    settings = yaml.load(text) or {}
    before = copy.deepcopy(settings)
    execution = project.config.execution
    shared_storage = {"postgres": {"postgres_url": {"env": _INSTANCE_URL}}}
    if execution.instance_url is not None:
        settings["storage"] = shared_storage
    elif settings.get("storage") == shared_storage:
        del settings["storage"]
    if queue := settings.get("run_coordinator", {}).get("config"):
        _limit_tenants(queue, execution.max_runs_per_tenant)
    if settings != before or not path.exists():
        yaml.dump(settings, draft := path.with_suffix(".unfinished"))
        draft.replace(path)


def _limit_tenants(queue: dict[str, Any], limit: int | None) -> None:
    """A tenant's further runs wait in Dagster's queue, where they take no place from other tenants."""
    limits = [entry for entry in queue.pop("tag_concurrency_limits", []) if entry.get("key") != PARTITION_TAG]
    if limit is not None:
        limits.append({"key": PARTITION_TAG, "value": {"applyLimitPerUniqueValue": True}, "limit": limit})
    if limits:
        queue["tag_concurrency_limits"] = limits
