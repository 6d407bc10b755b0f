"""Who asked what."""

from datetime import UTC, datetime
from typing import Any

from nl2sql_assets.project.ids import check_token
from nl2sql_assets.project.parameters import as_json, decode_parameters
from nl2sql_assets.storage.artifacts.models import Record
from nl2sql_assets.storage.state.history import asked, current_state
from nl2sql_assets.storage.state.requests import RequestRecord, State, claim_name
from nl2sql_assets.storage.workspace import Workspace


class AuditEntry(Record):
    created_at: datetime
    tenant_id: str
    user_id: str | None
    request_id: str
    state: State
    plan: str
    question: str | None
    sql: str | None
    # An ad-hoc plan that is no statement.
    plan_text: str | None
    parameters: dict[str, Any]

    @property
    def asked(self) -> str:
        return " ".join((self.question or self.sql or self.plan).split())


def audit_entries(workspace: Workspace, tenant_id: str | None, since: datetime | None) -> list[AuditEntry]:
    found = asked(
        workspace.state, tenant_id and check_token(tenant_id, "tenant id"), since.timestamp() if since else None
    )
    return [_entry(workspace, record) for ids in found if (record := workspace.requests.get(*ids))]


def _entry(workspace: Workspace, record: RequestRecord) -> AuditEntry:
    state: State = "published"
    if record.state != "published" and not workspace.is_published(record.tenant_id, record.request_id):
        holder = workspace.leases.holder(claim_name(record.tenant_id, record.request_id))
        state = current_state(record, is_held=holder == record.run_id)
    return AuditEntry(
        **{key: getattr(record, key) for key in ("tenant_id", "user_id", "request_id", "plan", "question", "sql")},
        created_at=datetime.fromtimestamp(record.created_at or record.started_at, UTC),
        state=state,
        plan_text=None if record.sql else record.adhoc_plan,
        parameters=as_json(decode_parameters(record.parameters)),
    )
