"""The project as it is on disk now, so that tenants and tokens follow their files without a restart."""

import logging
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.project.config_files import CONFIG_FILE, ConfigFiles, config_version, read_config
from nl2sql_assets.project.folder import Project, project_folder
from nl2sql_assets.service.auth.tokens import Tokens, overridden_tokens
from nl2sql_assets.storage.retention.settings import check_store_settings
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.processes import Worker

log = logging.getLogger(__name__)

# Such a file is read in a few hundredths of a second, so the very next call can have it.
_SMALL_CONFIG_BYTES = 10_000


@dataclass(frozen=True)
class Snapshot:
    workspace: Workspace
    tokens: Tokens


class LiveProject:
    """Refuses a faulty config at first. Later, a config that does not load leaves the last good one in force."""

    def __init__(self, folder: Path | None, *, uses_tokens: bool = True) -> None:
        self._uses_tokens = uses_tokens
        self.folder = project_folder(folder)
        self._lock = threading.Lock()
        self._is_reloading = self.is_stale = False
        self._seen = config_version(self.folder)
        self._snapshot = _loaded(read_config(self.folder))
        if uses_tokens and self._snapshot.tokens.problems and not self._snapshot.tokens.owners:
            raise self._snapshot.tokens.problems[0]
        self._report()

    def current(self) -> Snapshot:
        with self._lock:
            if not self._is_reloading and (versions := config_version(self.folder)) != self._seen:
                self._seen, self._is_reloading = versions, True
                if self._is_small():
                    self._reload(read_config)
                else:
                    threading.Thread(target=self._reload, args=[_read_elsewhere], daemon=True).start()
            return self._snapshot

    def _is_small(self) -> bool:
        with suppress(OSError):
            return (self.folder / CONFIG_FILE).stat().st_size <= _SMALL_CONFIG_BYTES
        return True

    def _reload(self, read: Callable[[Path], ConfigFiles]) -> None:
        try:
            self._snapshot, self.is_stale = _loaded(read(self.folder)), False
            self._report()
        except Nl2sqlError as error:
            self.is_stale = True
            log.error("%s The previous tenants and tokens stay in force.", error)
        finally:
            self._is_reloading = False

    def _report(self) -> None:
        project = self._snapshot.workspace.project
        for warning in overridden_tokens(project):
            log.warning("%s", warning)
        for problem in project.faulty_tenants.values():
            log.error("%s Until then, that tenant is shut out.", problem)
        for problem in self._snapshot.tokens.problems if self._uses_tokens else ():
            log.error("%s Until then, that token is refused.", problem)


def _read_elsewhere(folder: Path) -> ConfigFiles:
    """On a thread of ours, parsing would hold Python's lock, and slow every call."""
    worker = Worker()
    try:
        return worker.call(f"{read_config.__module__}:{read_config.__name__}", folder)
    finally:
        worker.kill()


def _loaded(files: ConfigFiles) -> Snapshot:
    workspace = Workspace(Project(files, tolerant=True))
    # Built now, so that wrong store settings are a fault of the config and not of some later call.
    check_store_settings(workspace)
    _ = workspace.artifacts
    return Snapshot(workspace, Tokens(workspace.project))
