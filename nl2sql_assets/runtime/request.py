"""One execution of a plan for one tenant, and the claim on its id."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from nl2sql_assets.databases.connections import create_engine, datasource_url
from nl2sql_assets.errors import RequestRefused, ResultNotFound
from nl2sql_assets.project.ids import check_token
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters, resolve_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.fingerprints import connections_fingerprint, plan_fingerprint
from nl2sql_assets.runtime.validation import check_plan, check_plan_for
from nl2sql_assets.storage.retention.listing import discard_request
from nl2sql_assets.storage.retention.quota import check_quota
from nl2sql_assets.storage.state.requests import RequestRecord, claim_name
from nl2sql_assets.storage.workspace import Workspace

_JOIN_SECONDS = 30


@dataclass(frozen=True)
class Request:
    workspace: Workspace
    plan: Plan
    tenant_id: str
    request_id: str
    run_id: str
    # What the caller gave until the request is claimed; from then on, all that it runs with.
    parameters: Mapping[str, Any] = field(default_factory=dict)
    resuming: bool = False

    @contextmanager
    def claimed(self) -> Iterator["Request"]:
        """Hold the id during the block. Other processes of the same run join the claim."""
        self.workspace.project.tenant(self.tenant_id)
        check_token(self.request_id, "request id")
        check_plan(self.workspace.project, self.plan)
        leases, name = self.workspace.leases, claim_name(self.tenant_id, self.request_id)
        give_up = time.monotonic() + _JOIN_SECONDS
        while not leases.acquire(name, self.run_id):
            if leases.holder(name) not in (None, self.run_id) or time.monotonic() > give_up:
                raise self._refusal("is being run right now. Wait for it, or choose another request id")
            if record := self._own_record():
                yield self._joined(record)
                return
            time.sleep(0.05)
        with leases.keep(name, self.run_id):
            record = self._own_record()
            yield self._joined(record) if record else self._begin()

    def tenant_slot(self, tell: Callable[[str], object]) -> AbstractContextManager[None]:
        """Waits until the tenant has fewer runs than it may."""
        limit = self.workspace.project.config.execution.max_runs_per_tenant
        waiting = f"Waiting: tenant {self.tenant_id} may have {limit} run(s) at a time."
        return self.workspace.leases.slot(f"tenant/{self.tenant_id}", limit, self.run_id, lambda: tell(waiting))

    def ensure_still_ours(self) -> None:
        """Before a write: a process that outlived its run must not touch what another has done since."""
        if self._own_record() is None:
            raise self._refusal("was taken over by another run, or erased. See 'nl2sql-assets results list'")
        self._refuse_if_published()

    def is_published(self) -> bool:
        artifacts = self.workspace.artifacts
        return artifacts.files.exists(artifacts.template.manifest_key(self.tenant_id, self.request_id))

    def _begin(self) -> "Request":
        workspace, project = self.workspace, self.workspace.project
        self._refuse_if_published()
        earlier = workspace.requests.get(self.tenant_id, self.request_id)
        if earlier and earlier.request_id != self.request_id:
            raise self._refusal(f"differs only in case from '{earlier.request_id}'. Choose another request id")
        fingerprint = ":".join(
            digest(project, self.plan, self.tenant_id) for digest in (plan_fingerprint, connections_fingerprint)
        )
        if self.resuming:
            record = self._resumed(earlier, fingerprint)
        else:
            parameters = resolve_parameters(self.plan, self.parameters, project.tenant_parameters(self.tenant_id))
            check_plan_for(project, self.plan, self.tenant_id, parameters)
            record = RequestRecord(
                tenant_id=self.tenant_id,
                request_id=self.request_id,
                plan=self.plan.name,
                adhoc_plan=self.plan.document.text if self.plan.is_adhoc else None,
                fingerprint=fingerprint,
                parameters=encode_parameters(parameters),
                run_ids=[self.run_id],
                started_at=time.time(),
            )
            self._require_secrets()
            check_quota(workspace, self.tenant_id)
            if earlier:
                workspace.requests.forget([(self.tenant_id, self.request_id)])
                discard_request(workspace, self.tenant_id, self.request_id)
        begun = replace(self, parameters=decode_parameters(record.parameters))
        workspace.requests.save(record)
        return begun

    def _resumed(self, earlier: RequestRecord | None, fingerprint: str) -> RequestRecord:
        if earlier is None:
            raise unknown_request(self.tenant_id, self.request_id)
        check_plan_for(self.workspace.project, self.plan, self.tenant_id, decode_parameters(earlier.parameters))
        self._require_secrets()
        for what, then, now in zip(
            ("plan", "connection"), earlier.fingerprint.split(":"), fingerprint.split(":"), strict=True
        ):
            if then != now:
                raise self._refusal(f"cannot be resumed, as its {what} has changed. Undo that, or run the plan anew")
        return replace(earlier, run_ids=[*earlier.run_ids, self.run_id], started_at=time.time())

    def _joined(self, record: RequestRecord) -> "Request":
        if not record.fingerprint.startswith(plan_fingerprint(self.workspace.project, self.plan, self.tenant_id)):
            raise self._refusal(
                f"began with a plan '{self.plan.name}' that differs from the copy here. "
                "Give every worker the same project files, and leave a plan alone while it runs"
            )
        return replace(self, parameters=decode_parameters(record.parameters))

    def _own_record(self) -> RequestRecord | None:
        record = self.workspace.requests.get(self.tenant_id, self.request_id)
        return record if record and record.run_ids[-1] == self.run_id else None

    def _require_secrets(self) -> None:
        """A missing variable is a config error, best reported before anything runs."""
        project = self.workspace.project
        if project.config.execution.executor != "celery":
            for name in self.plan.datasources():
                datasource = project.datasource(self.tenant_id, name)
                if datasource.settings.url is not None:
                    create_engine(datasource_url(datasource), writable=False)

    def _refuse_if_published(self) -> None:
        if self.is_published():
            raise self._refusal("is already published, and never changes. Read it, or choose another request id")

    def _refusal(self, reason: str) -> RequestRefused:
        return RequestRefused(f"Request '{self.request_id}' of tenant '{self.tenant_id}' {reason}.")


def unknown_request(tenant_id: str, request_id: str) -> ResultNotFound:
    return ResultNotFound(
        f"Request {request_id!r} of tenant {tenant_id!r} was not found: it never started, or was purged. "
        "Check the ids, or run the plan again."
    )
