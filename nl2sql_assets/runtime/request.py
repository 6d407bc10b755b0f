"""An admitted request: one plan, for one tenant, with all that it runs with."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nl2sql_assets.errors import RequestRefused, ResultNotFound
from nl2sql_assets.project.config import Limits
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import RESERVED, decode_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.storage.retention.scratch import scratch_folders_of
from nl2sql_assets.storage.state.requests import RequestRecord, RunKey
from nl2sql_assets.storage.workspace import Workspace

_UNTRUSTED_LIMITS = Limits(timeout_seconds=300, memory_mb=2000, scratch_mb=10_000)


@dataclass(frozen=True)
class Request:
    workspace: Workspace
    plan: Plan
    tenant_id: str
    request_id: str
    run_id: str
    parameters: Mapping[str, object]
    started_at: float
    # Whether it was asked for a tenant, over HTTP, MCP or `submit`, and not run by an operator.
    untrusted: bool
    is_resumed: bool = False

    @classmethod
    def from_record(cls, workspace: Workspace, plan: Plan, record: RequestRecord) -> Self:
        return cls(
            workspace=workspace,
            plan=plan,
            tenant_id=record.tenant_id,
            request_id=record.request_id,
            run_id=record.run_id,
            parameters=decode_parameters(record.parameters),
            started_at=record.started_at,
            untrusted=bool(record.untrusted),
            is_resumed=len(record.run_ids) > 1,
        )

    @property
    def project(self) -> Project:
        return self.workspace.project

    @property
    def key(self) -> RunKey:
        return RunKey(self.tenant_id, self.request_id, self.run_id)

    @property
    def sql_parameters(self) -> dict[str, object]:
        return {**self.parameters, RESERVED: self.tenant_id}

    @property
    def limits(self) -> Limits:
        return limits_for(self.project, self.tenant_id, untrusted=self.untrusted)

    def ensure_still_ours(self) -> None:
        """Before a write: a process that outlived its run must not touch what another has done since."""
        if self.workspace.requests.of_run(self.key) is None:
            reason = "was taken over by another run, or erased. See 'nl2sql-assets results list'"
            raise refusal(self.tenant_id, self.request_id, reason)
        refuse_if_published(self.workspace, self.tenant_id, self.request_id)

    def scratch_folders(self) -> list[Path]:
        """Those on this machine."""
        return list(scratch_folders_of(self.workspace.scratch, self.tenant_id, self.request_id))

    def is_published(self) -> bool:
        return self.workspace.is_published(self.tenant_id, self.request_id)


def limits_for(project: Project, tenant_id: str, *, untrusted: bool) -> Limits:
    configured = project.limits(tenant_id)
    if not untrusted:
        return configured
    return _UNTRUSTED_LIMITS.model_copy(update=configured.model_dump(exclude_unset=True))


def refuse_if_published(workspace: Workspace, tenant_id: str, request_id: str) -> None:
    if workspace.is_published(tenant_id, request_id):
        reason = "is already published, and never changes. Read it, or choose another request id"
        raise refusal(tenant_id, request_id, reason)


def refusal(tenant_id: str, request_id: str, reason: str) -> RequestRefused:
    return RequestRefused(f"Request '{request_id}' of tenant '{tenant_id}' {reason}.")


def unknown_request(tenant_id: str, request_id: str) -> ResultNotFound:
    return ResultNotFound(
        f"Request {request_id!r} of tenant {tenant_id!r} was not found: it never started, or was purged. "
        "Check the ids, or run the plan again."
    )
