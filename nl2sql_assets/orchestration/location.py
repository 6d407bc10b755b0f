"""The project behind a set of definitions."""

from pathlib import Path

from nl2sql_assets.project.folder import CONFIG_FILE, Project
from nl2sql_assets.storage.workspace import Workspace


class Location:
    def __init__(self, workspace: Workspace, *, follows_config: bool = True) -> None:
        self._workspace = workspace
        self._follows_config = follows_config
        self._stamp = _stamp(workspace.project.folder)

    @property
    def workspace(self) -> Workspace:
        """Loaded again after the config has changed, so that sensors and schedules follow it."""
        folder = self._workspace.project.folder
        if self._follows_config and (stamp := _stamp(folder)) != self._stamp:
            self._workspace = Workspace(Project(folder), self._workspace.given_store)
            self._stamp = stamp
        return self._workspace


def _stamp(folder: Path) -> list[tuple[int, int]]:
    stats = [path.stat() for path in (folder / CONFIG_FILE, folder / ".env") if path.exists()]
    return [(stat.st_mtime_ns, stat.st_size) for stat in stats]
