"""The project behind a set of definitions."""

from collections.abc import Callable
from pathlib import Path

import dagster as dg
import sqlalchemy as sa

from nl2sql_assets.project.folder import CONFIG_FILE, Project
from nl2sql_assets.storage.workspace import Workspace

TENANTS = dg.DynamicPartitionsDefinition(name="nl2sql_tenants")
# Told a node and how many of its rows have arrived. Only steps in the launcher's process can call it.
OnRows = Callable[[str, int], object]


class Location:
    def __init__(self, workspace: Workspace, on_rows: OnRows = lambda node_id, rows: None) -> None:
        self.on_rows = on_rows
        self._workspace = workspace
        self._stamp = _stamp(workspace.project.folder)

    @property
    def workspace(self) -> Workspace:
        """Loaded again after the config has changed, so that sensors and schedules follow it."""
        folder = self._workspace.project.folder
        if (stamp := _stamp(folder)) != self._stamp:
            self._workspace, self._stamp = Workspace(Project(folder), self._workspace.given_store), stamp
        return self._workspace


def register_tenants(instance: dg.DagsterInstance, tenants: list[str]) -> None:
    name = str(TENANTS.name)
    known = set(instance.get_dynamic_partitions(name))
    try:
        if missing := [tenant_id for tenant_id in tenants if tenant_id not in known]:
            instance.add_dynamic_partitions(name, missing)
    except sa.exc.IntegrityError:
        # Another process added some of them first.
        register_tenants(instance, tenants)


def _stamp(folder: Path) -> list[tuple[int, int]]:
    stats = [path.stat() for path in (folder / CONFIG_FILE, folder / ".env") if path.exists()]
    return [(stat.st_mtime_ns, stat.st_size) for stat in stats]
