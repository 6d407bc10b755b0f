"""Where a project keeps Dagster's history, and what is said when that storage fails."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import sqlalchemy as sa

from nl2sql_assets.databases.connections import connection_failure, parse_url
from nl2sql_assets.errors import StoreError
from nl2sql_assets.project.folder import Project


def home_of(project: Project) -> Path:
    return project.storage_path / "dagster"


def instance_url(project: Project) -> sa.URL | None:
    written = project.config.execution.instance_url
    if written is None:
        return None
    resolved = project.environment.resolve(written, ("execution", "instance_url"))
    return parse_url(resolved, project.folder, "instance_url")


@contextmanager
def storage_errors(project: Project) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, sa.exc.SQLAlchemyError) as error:
        reason = connection_failure(error, instance_url(project) or sa.URL.create("sqlite"))
        raise StoreError(
            f"Dagster's storage failed: {reason}. "
            f"Check the space and permissions of {home_of(project)}, and execution.instance_url."
        ) from None
