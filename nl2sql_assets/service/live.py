"""The project as it is on disk now, so that tenants and tokens follow their files without a restart."""

import logging
import threading
from dataclasses import dataclass
from pathlib import Path

from nl2sql_assets.errors import ConfigError, Nl2sqlError
from nl2sql_assets.project.folder import Project, config_version
from nl2sql_assets.service.auth.tokens import Tokens, overridden_tokens
from nl2sql_assets.storage.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Snapshot:
    workspace: Workspace
    tokens: Tokens


class LiveProject:
    """Refuses a faulty config at first. Later, a config that does not load leaves the last good one in force."""

    def __init__(self, folder: Path, *, uses_tokens: bool = True) -> None:
        self._uses_tokens = uses_tokens
        self.folder = folder.expanduser().resolve()
        self._lock = threading.Lock()
        self._seen = config_version(self.folder)
        self._snapshot = self._load()
        self.is_stale = False
        if problems := self._token_problems():
            raise problems[0]

    def current(self) -> Snapshot:
        with self._lock:
            if (versions := config_version(self.folder)) != self._seen:
                self._seen = versions
                self._reload()
            return self._snapshot

    def _reload(self) -> None:
        try:
            self._snapshot = self._load()
        except Nl2sqlError as error:
            self.is_stale = True
            log.error("%s The previous tenants and tokens stay in force.", error)
            return
        self.is_stale = False
        for problem in self._token_problems():
            log.error("%s Until then, that token is refused.", problem)

    def _token_problems(self) -> list[ConfigError]:
        return self._snapshot.tokens.problems if self._uses_tokens else []

    def _load(self) -> Snapshot:
        project = Project(self.folder)
        workspace = Workspace(project)
        # Built now, so that wrong store settings are a fault of the config and not of some later call.
        _ = workspace.artifacts
        for warning in overridden_tokens(project):
            log.warning("%s", warning)
        return Snapshot(workspace, Tokens(project))
