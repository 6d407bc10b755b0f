"""Errors as a tenant may read them. The operator's paths, hosts, variables and config go to the log instead."""

import logging
from dataclasses import replace

from pydantic import BaseModel

from nl2sql_assets import errors
from nl2sql_assets.errors import ErrorDetail, Nl2sqlError
from nl2sql_assets.storage.artifacts.selection import BadSelection

log = logging.getLogger(__name__)
NOT_FOUND = "Result not found: this tenant has no such request or result, or it was purged. Check the ids."
WITHHELD = "The rules for a table that the result read have changed since."
_IN_THE_LOG = "The operator finds the cause in the log."
_GENERIC_WORDS = {
    errors.StoreError.code: f"Storage failed, and the plan is not at fault. Try again later. {_IN_THE_LOG}",
    errors.ConnectionLost.code: f"A datasource cannot be reached, and the plan is not at fault. Try again later. "
    f"{_IN_THE_LOG}",
    errors.SinkError.code: f"Rows could not be written to their table. {_IN_THE_LOG}",
    errors.QuotaExceeded.code: "This tenant has stored as much as its quota allows. "
    "Ask again when older results have expired, or have the operator raise the quota.",
    Nl2sqlError.code: f"The service failed, or is not set up for this. The plan is not at fault. {_IN_THE_LOG}",
}
# Their messages are about the request alone. Under any other code, only an error that is marked so may be read.
_FIT_FOR_TENANTS = {
    kind.code
    for kind in (
        *(errors.RequestRefused, errors.TooManyWaiting, errors.ResultNotFound, errors.Withheld, errors.NotAllowed),
        *(errors.Stopped, errors.Cancelled, errors.LimitExceeded, errors.CombineError),
    )
}
_STATUSES = {
    errors.ConfigError.code: 422,
    errors.QuotaExceeded.code: 422,
    errors.NotAllowed.code: 403,
    errors.RequestRefused.code: 409,
    errors.Withheld.code: 410,
    errors.TooManyWaiting.code: 429,
}


class RefusalBody(BaseModel):
    detail: str
    errors: list[ErrorDetail] = []


class Refusal(Exception):
    """A call that is not carried out, with its HTTP status and words that its tenant may read."""

    def __init__(self, status: int, code: str, message: str, node_id: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.body = RefusalBody(detail=message, errors=[ErrorDetail(code, node_id, message)])


def refusal_for(error: Exception, tenant_id: str) -> Refusal:
    if isinstance(error, errors.ResultNotFound):
        return Refusal(404, error.code, NOT_FOUND)
    if isinstance(error, BadSelection):
        return Refusal(422, error.code, str(error))
    if isinstance(error, RecursionError):
        return Refusal(422, errors.ConfigError.code, "The plan or a parameter is nested too deeply. Flatten it.")
    if not isinstance(error, Nl2sqlError):
        log.error("A call of tenant %s failed.", tenant_id, exc_info=error)
        return Refusal(500, Nl2sqlError.code, _GENERIC_WORDS[Nl2sqlError.code])
    told = for_tenant(error.detail(), f"Tenant {tenant_id}")
    return Refusal(_STATUSES.get(told.code, 503), told.code, told.message, told.node_id)


def for_tenant(error: ErrorDetail, subject: str, *, is_operators: bool = False) -> ErrorDetail:
    """`subject` starts the line in the log. `is_operators` says that the tenant did not write the plan."""
    told = _reworded(error, is_operators)
    if told != error:
        log.error("%s: %s", subject, error.message)
    return told


def catalog_error(message: str, subject: str) -> str:
    log.error("%s: %s", subject, message)
    return f"Its tables cannot be listed just now. Try again later. {_IN_THE_LOG}"


def _reworded(error: ErrorDetail, is_operators: bool) -> ErrorDetail:
    if error.code in _GENERIC_WORDS:
        return replace(error, message=_GENERIC_WORDS[error.code])
    if error.code == errors.SourceError.code and not (error.for_tenant or is_operators):
        return replace(error, message=f"A datasource failed, and the plan may not be at fault. {_IN_THE_LOG}")
    is_fit = error.for_tenant or error.code in _FIT_FOR_TENANTS
    if is_operators and (error.code == errors.SourceError.code or (is_fit and error.code == errors.ConfigError.code)):
        return replace(error, message=f"A step of the operator's plan failed. {_IN_THE_LOG}")
    return error if is_fit else ErrorDetail(Nl2sqlError.code, error.node_id, _GENERIC_WORDS[Nl2sqlError.code])
