"""Which of a result's rows somebody asks for, and in what order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from nl2sql_assets.errors import PlanError

COMPARISONS = {"eq": "=", "ne": "<>", "lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
NULL_TESTS = {"null": "IS NULL", "notnull": "IS NOT NULL"}
OPERATORS = (*COMPARISONS, "contains", *NULL_TESTS)
MAX_FILTERS = 100
MAX_TEXT_CHARACTERS = 10_000

Filters = Mapping[str, str | Sequence[str]]
"""By column: "op:value", or several of those."""


class BadSelection(PlanError):
    """Rows were asked for in a way that this result, or the file format, does not allow."""

    code = "invalid_call"


class Filter(NamedTuple):
    column: str
    operator: str
    value: str

    @classmethod
    def parse(cls, column: str, written: str) -> Self:
        operator, colon, value = written.partition(":")
        if operator not in OPERATORS or not (colon or operator in NULL_TESTS):
            raise BadSelection(
                f"The filter on '{column}' must read OP:VALUE, such as gte:10. OP is one of {', '.join(OPERATORS)}."
            )
        if operator in NULL_TESTS and value:
            raise BadSelection(f"The filter '{operator}:' on '{column}' takes no value. Remove it.")
        return cls(column, operator, _checked_text(value, f"The filter on '{column}'"))

    @property
    def condition(self) -> str:
        return f"{self.operator}:{self.value}"


@dataclass(frozen=True)
class Selection:
    search: str = ""
    filters: tuple[Filter, ...] = ()
    sort: str | None = None
    descending: bool = False
    # In which a date is a day.
    time_zone: str | None = None

    @classmethod
    def parse(
        cls, search: str | None, filters: Filters | None, sort: str | None, order: str, time_zone: str | None = None
    ) -> Self:
        if order not in ("asc", "desc"):
            raise BadSelection("order must be asc or desc.")
        parsed = [
            Filter.parse(column, condition)
            for column, conditions in (filters or {}).items()
            for condition in ([conditions] if isinstance(conditions, str) else conditions)
        ]
        if len(parsed) > MAX_FILTERS:
            raise BadSelection(f"There are more than {MAX_FILTERS} filters. Use fewer.")
        return cls(_checked_text(search or "", "The search"), tuple(parsed), sort, order == "desc", time_zone)

    @property
    def narrows(self) -> bool:
        return bool(self.search or self.filters)

    @property
    def is_as_stored(self) -> bool:
        return not self.narrows and self.sort is None


def _checked_text(text: str, subject: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise BadSelection(f"{subject} has more than {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    try:
        text.encode()
    except UnicodeEncodeError:
        raise BadSelection(f"{subject} is not valid text. Send it as UTF-8.") from None
    return text
