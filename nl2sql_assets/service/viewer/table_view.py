"""A view of a result's table, as an address, and the addresses of the views next to it."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

from nl2sql_assets.service.finding import FILTER_PREFIX, Wanted
from nl2sql_assets.storage.artifacts.models import Page

PAGE_ROWS = 50
OPERATOR_WORDS = {
    "eq": "is",
    "ne": "is not",
    "contains": "contains",
    "gt": "is more than",
    "gte": "is at least",
    "lt": "is less than",
    "lte": "is at most",
    "null": "is NULL",
    "notnull": "is not NULL",
}
QueryPairs = list[tuple[str, str | int]]


class ShownFilter(NamedTuple):
    column: str
    condition: str

    @property
    def operator(self) -> str:
        operator = self.condition.partition(":")[0]
        return OPERATOR_WORDS.get(operator, operator)

    @property
    def value(self) -> str:
        return self.condition.partition(":")[2]


@dataclass(frozen=True)
class TableView:
    """It holds filters as they were written, so that a faulty one can be shown and taken away."""

    search: str
    filters: tuple[ShownFilter, ...]
    sort: str | None
    order: str
    offset: int
    limit: int

    @classmethod
    def of(cls, wanted: Wanted, offset: int, limit: int) -> Self:
        filters = [ShownFilter(column, each) for column, several in wanted["filters"].items() for each in several]
        return cls(wanted["search"], tuple(filters), wanted["sort"], wanted["order"], offset, limit)

    @property
    def narrows(self) -> bool:
        return bool(self.search or self.filters)

    @property
    def rows_query(self) -> QueryPairs:
        """What says which rows, and in what order. A download takes this."""
        query: QueryPairs = [("search", self.search)] if self.search else []
        query += [(FILTER_PREFIX + each.column, each.condition) for each in self.filters]
        if self.sort is not None:
            query += [("sort", self.sort), ("order", self.order)]
        return query

    @property
    def query(self) -> QueryPairs:
        query = self.rows_query
        if self.offset:
            query.append(("offset", self.offset))
        if self.limit != PAGE_ROWS:
            query.append(("limit", self.limit))
        return query

    def at(self, offset: int) -> Self:
        return replace(self, offset=offset)

    def sized(self, limit: int) -> Self:
        return replace(self, limit=limit)

    def sorted_by(self, column: str) -> Self:
        """A column's header leads to ascending, then to descending, then back to the stored order."""
        if self.sort != column:
            return replace(self, sort=column, order="asc", offset=0)
        if self.order == "asc":
            return replace(self, order="desc", offset=0)
        return self.unsorted()

    def unsorted(self) -> Self:
        return replace(self, sort=None, offset=0)

    def with_filter(self, column: str, operator: str, value: str) -> Self:
        added = ShownFilter(column, f"{operator}:{'' if operator in ('null', 'notnull') else value}")
        return replace(self, filters=(*self.without_filter(added).filters, added), offset=0)

    def without_filter(self, unwanted: ShownFilter) -> Self:
        return replace(self, filters=tuple(each for each in self.filters if each != unwanted), offset=0)

    def without_search(self) -> Self:
        return replace(self, search="", offset=0)

    def cleared(self) -> Self:
        return replace(self, search="", filters=(), sort=None, offset=0)


class Pager(NamedTuple):
    number: int
    pages: int
    # By a button's label, the offset that it leads to, or None if it leads nowhere.
    steps: dict[str, int | None]

    @classmethod
    def of(cls, page: Page) -> Self:
        pages = max(page.total_rows - 1, 0) // page.limit + 1
        last = (pages - 1) * page.limit
        steps = {
            "First": 0 if page.offset else None,
            "Previous": min(max(page.offset - page.limit, 0), last) if page.offset else None,
            "Next": page.next_offset,
            "Last": None if page.next_offset is None else last,
        }
        return cls(min(page.offset // page.limit + 1, pages), pages, steps)
