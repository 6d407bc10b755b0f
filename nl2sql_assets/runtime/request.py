"""An admitted request: one plan, for one tenant, with all that it runs with."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from nl2sql_assets.errors import RequestRefused, ResultNotFound
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import RESERVED, decode_parameters
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.split import Split
from nl2sql_assets.storage.retention.scratch import scratch_folders_of
from nl2sql_assets.storage.state.requests import RequestRecord, RunKey
from nl2sql_assets.storage.workspace import Workspace


@dataclass(frozen=True)
class Request:
    workspace: Workspace
    plan: Plan
    caller: Caller
    request_id: str
    run_id: str
    parameters: Mapping[str, object]
    started_at: float
    is_resumed: bool = False
    split: Split | None = None
    question: str | None = None

    @classmethod
    def from_record(cls, workspace: Workspace, plan: Plan, record: RequestRecord) -> Self:
        split = _split_of(plan, record)
        return cls(
            workspace=workspace,
            plan=split.laid_over(plan) if split else plan,
            split=split,
            question=record.question,
            caller=Caller.decoded(record.caller) if record.caller else caller_now(workspace.project, record),
            request_id=record.request_id,
            run_id=record.run_id,
            parameters=decode_parameters(record.parameters),
            started_at=record.started_at,
            is_resumed=len(record.run_ids) > 1,
        )

    @property
    def project(self) -> Project:
        return self.workspace.project

    @property
    def tenant_id(self) -> str:
        return self.caller.tenant_id

    @property
    def key(self) -> RunKey:
        return RunKey(self.tenant_id, self.request_id, self.run_id)

    @property
    def sql_parameters(self) -> dict[str, object]:
        return {**self.parameters, RESERVED: self.tenant_id}

    def datasource(self, name: str) -> Datasource:
        return self.project.datasource(self.caller, name)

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


def as_it_was_split(plan: Plan, record: RequestRecord) -> Plan:
    split = _split_of(plan, record)
    return split.laid_over(plan) if split else plan


def _split_of(plan: Plan, record: RequestRecord) -> Split | None:
    return Split.model_validate_json(record.split) if record.split and plan.is_statement else None


def caller_now(project: Project, record: RequestRecord) -> Caller:
    """Whoever asked for the request: the tenant as the config has it now, and the user as the token had them then."""
    user = Caller.decoded(record.caller).user if record.caller and record.user_id else None
    return project.caller(record.tenant_id, untrusted=bool(record.untrusted), user=user)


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
