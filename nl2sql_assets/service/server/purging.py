"""Purge at start-up and daily, so that results age out even where no Dagster daemon runs."""

import logging
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager

from nl2sql_assets.engine.runner import Runner
from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.service.live import LiveProject

log = logging.getLogger(__name__)
_DAY_SECONDS = 86_400
_FIRST_PURGE_WAIT_SECONDS = 5


@contextmanager
def purging(project: LiveProject, every_seconds: float = _DAY_SECONDS) -> Iterator[None]:
    """Enters once the first purge is done or, on a large store, well under way."""
    purged, stopped = threading.Event(), threading.Event()

    def repeat() -> None:
        while not stopped.is_set():
            _purge(project)
            purged.set()
            stopped.wait(every_seconds)

    threading.Thread(target=repeat, name="nl2sql-purge", daemon=True).start()
    try:
        purged.wait(_FIRST_PURGE_WAIT_SECONDS)
        yield
    finally:
        stopped.set()


def _purge(project: LiveProject) -> None:
    try:
        workspace = project.current().workspace
        # The edit that does not load may be the one that keeps results for longer.
        if project.is_stale:
            log.error("Purge was skipped, because nl2sql.yaml does not load. Run 'nl2sql-assets check'.")
            return
        with closing(Runner(workspace)) as runner:
            if files := runner.storage.purge():
                log.info("Purged %d files.", files)
    except Exception as error:
        log.error("Purge failed, and runs again in a day. %s", error, exc_info=not isinstance(error, Nl2sqlError))
