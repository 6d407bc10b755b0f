"""Running requests in this process, from admission to outcome. Any number of threads may share one runner."""

import threading
import uuid
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import datetime
from typing import TYPE_CHECKING

from nl2sql_assets.engine.outcome import RunOutcome, outcome_of
from nl2sql_assets.engine.plans import Plans
from nl2sql_assets.errors import Nl2sqlError, RunFailed, Stopped
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.progress import Progress
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.workspace import Workspace

# Reading results must start fast, so whatever only a run needs is imported when one starts.
if TYPE_CHECKING:
    from nl2sql_assets.orchestration.launcher import Launcher
    from nl2sql_assets.runtime.admission import Ask
    from nl2sql_assets.runtime.request import Request
    from nl2sql_assets.storage.state.requests import RequestRecord

_SHOWN_ERRORS = 3


class Runner:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.plans = Plans(workspace.project)
        self.storage = Storage(workspace, _History(self))
        self._launcher: Launcher | None = None
        self._lock = threading.Lock()

    @property
    def launcher(self) -> "Launcher":
        with self._lock:
            if self._launcher is None:
                from nl2sql_assets.orchestration.launcher import Launcher

                self._launcher = Launcher(self.workspace)
            return self._launcher

    def run(
        self,
        plan: Plan,
        tenant_id: str,
        parameters: Mapping[str, object],
        request_id: str | None,
        progress: Progress | None = None,
    ) -> RunOutcome:
        from nl2sql_assets.runtime.admission import Ask

        run_id = str(uuid.uuid4())
        if request_id is None:
            request_id = run_id
        return self._see_through(
            Ask(plan, self.workspace.project.caller(tenant_id), request_id, run_id, parameters), progress
        )

    def resume(
        self, tenant_id: str, request_id: str, progress: Progress | None = None, *, corrected: Plan | None = None
    ) -> RunOutcome:
        from nl2sql_assets.runtime.admission import Ask
        from nl2sql_assets.runtime.request import unknown_request

        caller = self.workspace.project.caller(tenant_id)
        record = self.workspace.requests.get(tenant_id, check_token(request_id, "request id"))
        if record is None:
            raise unknown_request(tenant_id, request_id)
        ask = Ask(corrected or self.plans.of_record(record), caller, request_id, str(uuid.uuid4()), resuming=True)
        return self._see_through(ask, progress)

    def execute(self, request: "Request", progress: Progress | None = None) -> None:
        """Run an admitted request. If it is not published then, its record says why."""
        from nl2sql_assets.combine.run import warm_up
        from nl2sql_assets.runtime.supervision import Supervisor

        if request.plan.combine and self.workspace.project.config.execution.executor == "in_process":
            warm_up()
        with Supervisor(request, progress) as supervisor, suppress(Stopped):
            try:
                with supervisor.tenant_slot(supervisor.progress.waiting):
                    self.launcher.launch(supervisor)
            except Nl2sqlError as error:
                supervisor.fail(error)
                raise

    def execute_queued(self, record: "RequestRecord") -> None:
        from nl2sql_assets.runtime.admission import load_queued

        self.execute(load_queued(self.workspace, self.plans.of_record(record), record))

    def close(self) -> None:
        if self._launcher is not None:
            self._launcher.close()
        self.workspace.close()

    def _see_through(self, ask: "Ask", progress: Progress | None) -> RunOutcome:
        from nl2sql_assets.runtime.admission import admit
        from nl2sql_assets.runtime.executors import check_execution

        check_execution(self.workspace)
        with admit(self.workspace, ask) as request:
            self.execute(request, progress)
            if not request.is_published():
                raise _failure(request)
            # While the id is still held, so that no purge comes in between.
            return outcome_of(self.workspace, *request.key)


class _History:
    """Loads Dagster only when there may be a run to delete."""

    def __init__(self, runner: Runner) -> None:
        self._runner = runner

    def purge(self, older_than: datetime) -> int:
        return self._runner.launcher.history.purge(older_than) if self._exists() else 0

    def erase(self, tenant_id: str) -> int:
        return self._runner.launcher.history.erase(tenant_id) if self._exists() else 0

    def note_purged(self, run_ids: Collection[str]) -> None:
        if run_ids and self._exists():
            self._runner.launcher.history.note_purged(run_ids)

    def _exists(self) -> bool:
        project = self._runner.workspace.project
        return project.config.execution.instance_url is not None or (project.storage_path / "dagster").exists()


def _failure(request: "Request") -> RunFailed:
    record = request.workspace.requests.of_run(request.key)
    errors = record.errors if record else []
    lines = [error.message for error in errors[:_SHOWN_ERRORS]] or ["The run was stopped."]
    if len(errors) > _SHOWN_ERRORS:
        lines.append(f"… and {len(errors) - _SHOWN_ERRORS} more.")
    return RunFailed("\n".join(lines), request_id=request.request_id, run_id=request.run_id, errors=errors)
