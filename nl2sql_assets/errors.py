"""The errors that users see. A message names cause and remedy, and holds no secret and no row data."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches


@dataclass(frozen=True)
class ErrorDetail:
    """One reason why a request was refused or failed, as a status lists it."""

    code: str
    node_id: str | None
    message: str
    # Whether it is the fault of the plan or the call, in words that say nothing of the operator's setup.
    for_tenant: bool = field(default=False, compare=False, repr=False, metadata={"exclude": True})

    def __getitem__(self, name: str) -> str | None:
        """Fields read as they do in JSON: error["code"] is error.code."""
        return vars(self)[name]


class Nl2sqlError(Exception):
    """The root of every error that this package raises on purpose."""

    exit_status = 1
    code = "internal_error"
    # The plan's node that it is about, where that is known.
    node_id: str | None = None
    for_tenant = False

    def detail(self) -> ErrorDetail:
        return ErrorDetail(self.code, self.node_id, str(self), self.for_tenant)


class ConfigError(Nl2sqlError, ValueError):
    """A wrong call, config or plan. Nothing ran."""

    exit_status = 2
    code = "invalid_plan"
    # The keys that lead to it in its file, where that is known.
    path: tuple[str | int, ...] = ()


class PlanError(ConfigError):
    """A mistake in a plan or a call, which whoever sent it may read."""

    for_tenant = True


class RequestRefused(ConfigError):
    """The request id is taken, or the request cannot be resumed."""

    code = "id_taken"


class QuotaExceeded(Nl2sqlError):
    """The tenant has stored as much as it may."""

    code = "quota_exceeded"


class TooManyWaiting(Nl2sqlError):
    """The tenant has as many requests in the queue as it may."""

    code = "too_many_waiting"


class RunFailed(Nl2sqlError):
    """A run started and published nothing."""

    def __init__(
        self, message: str, *, request_id: str = "", run_id: str = "", errors: Iterable[ErrorDetail] = ()
    ) -> None:
        super().__init__(message)
        self.request_id = request_id
        self.run_id = run_id
        self.errors = list(errors)


class Stopped(Nl2sqlError):
    """Work was told to end before it was done."""

    code = "interrupted"


class Cancelled(Stopped):
    """Somebody cancelled the request."""

    code = "cancelled"


class LimitExceeded(Stopped):
    """A request went past one of its `limits`."""

    code = "limit_exceeded"


class ResultNotFound(Nl2sqlError, LookupError):
    """This tenant has no such request or result."""

    code = "not_found"


class NotAllowed(Nl2sqlError):
    """The caller may read the request, and not change it."""

    code = "not_allowed"


class Withheld(Nl2sqlError):
    """The result was made under rules for its tables that no longer hold."""

    code = "withheld"


class SourceError(Nl2sqlError):
    """A sub-query failed."""

    code = "source_error"


class QueryError(SourceError):
    """A sub-query failed for what it asks, and whoever wrote it may read why."""

    for_tenant = True


class Misfit(QueryError):
    """A value does not fit the type that its column was given."""

    column = ""
    wanted = ""

    def in_a_table(self, column: str) -> str:
        """The same for a statement, whose author has no `types`."""
        return (
            f"{f'the column {column!r}' if column else 'one of its columns'} has a value that does not fit "
            f"{self.wanted} exactly. The operator can give it another type, under `columns` in the table's entry."
        )


class TooManyKeys(QueryError):
    """An input has more values than can be sent."""


class ConnectionLost(SourceError):
    """A datasource could not be reached or went away, so another attempt may succeed."""

    code = "source_unavailable"


class CombineError(Nl2sqlError):
    """A combine node failed."""

    code = "combine_error"


class SinkError(Nl2sqlError):
    """Rows could not be written to a table."""

    code = "sink_error"


class StoreError(Nl2sqlError):
    """The result store, the scratch folder or the state database failed."""

    code = "storage_error"


class StateFailed(StoreError):
    """It was the state database."""


class Damaged(StoreError):
    """A stored file is not what was written."""


def nearest(name: str, valid: Iterable[str]) -> str:
    """A sentence that offers the closest valid name, or else lists some."""
    by_folded = {choice.lower(): choice for choice in valid}
    if close := get_close_matches(name.lower(), by_folded, n=1):
        return f"Did you mean '{by_folded[close[0]]}'?"
    choices = sorted(by_folded.values())
    if not choices:
        return "None is defined."
    return f"Choose from: {', '.join(choices[:16])}{', …' if len(choices) > 16 else ''}."
