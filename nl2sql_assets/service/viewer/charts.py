"""Charts of a small result: bars by a label, or a line through time, one for each of its first columns of amounts."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from itertools import groupby
from typing import Any, NamedTuple

from nl2sql_assets.service.viewer.formatting import cell, is_numeric
from nl2sql_assets.storage.artifacts.models import Page

MAX_CHART_ROWS = 400
_MAX_BARS = 60
_MAX_CHARTS = 3
_DATE_TYPES = ("date", "timestamp", "timestamptz")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# A number whose name ends so names something, and is no amount.
_NAMING = {"id", "key", "no", "number", "code", "zip"}
_PERIODS = {
    "year": range(1800, 2200),
    "quarter": range(1, 5),
    "month": range(1, 13),
    "week": range(54),
    "day": range(32),
    "hour": range(25),
}
# As in revenue_this_year and orders_per_day.
_OF_AN_AMOUNT = {"this", "last", "next", "previous", "per"}


class NoChart(Exception):
    """Why these rows get none, for their reader."""


class Mark(NamedTuple):
    """One row. Its places are in percent: `across` from the first row to the last, `level` from least to most."""

    label: str
    value: object
    across: float
    # None for NULL, and for what is no finite number.
    level: float | None


class Chart(NamedTuple):
    title: str
    is_line: bool
    marks: list[Mark]
    # The level of zero, and the values at levels 0 and 100.
    zero: float
    least: Decimal
    most: Decimal

    @property
    def stretches(self) -> list[list[Mark]]:
        """A line does not cross a missing value."""
        return [list(run) for is_drawn, run in groupby(self.marks, lambda mark: mark.level is not None) if is_drawn]


class _Column(NamedTuple):
    name: str
    type: str
    values: Sequence[Any]

    @property
    def words(self) -> list[str]:
        return [word.lower() for word in _WORD.findall(self.name)]

    @property
    def is_period(self) -> bool:
        if self.type != "int" or _OF_AN_AMOUNT & set(self.words):
            return False
        return any(
            all(each is None or each in _PERIODS[word] for each in self.values)
            for word in self.words
            if word in _PERIODS
        )

    @property
    def is_id(self) -> bool:
        return is_numeric(self.type) and bool(_NAMING & set(self.words[-1:]))

    @property
    def is_amount(self) -> bool:
        return is_numeric(self.type) and not self.is_id and not self.is_period

    @property
    def is_time(self) -> bool:
        return (self.type in _DATE_TYPES or self.is_period) and None not in self.values


def charts_of(page: Page | None) -> list[Chart]:
    """Of all the rows, or None if they are too many. Nothing is summed, so something must tell the rows apart."""
    if page is None:
        raise NoChart(f"A chart shows {MAX_CHART_ROWS} small rows at most. Filter them, or ask for totals.")
    if len(page.rows) < 2:
        raise NoChart("A chart needs two rows or more.")
    columns = list(map(_Column, page.columns, page.types, zip(*page.rows, strict=True)))
    amounts = [each for each in columns if each.is_amount]
    if not amounts:
        raise NoChart("No column holds amounts. Ids, years and months do not count as such.")
    naming = _naming([each for each in columns if not each.is_amount and not each.type.startswith("list")])
    is_line = len(naming) == 1 and naming[0].is_time
    if not is_line and len(page.rows) > _MAX_BARS:
        raise NoChart(f"A chart has {_MAX_BARS} bars at most. Filter the rows.")
    return [_chart(naming, each, is_line) for each in amounts[:_MAX_CHARTS]]


def _naming(columns: list[_Column]) -> list[_Column]:
    """The best one that tells the rows apart, or else the first few that do so together."""
    alone = [[each] for each in sorted(columns, key=lambda each: (not each.is_time, each.is_id))]
    together = [columns[:count] for count in (2, 3)]
    for chosen in filter(None, [*alone, *together]):
        if len(set(zip(*(each.values for each in chosen), strict=True))) == len(chosen[0].values):
            return chosen
    raise NoChart("No date or name tells each row from the others. Ask for one row for each, with GROUP BY.")


def _chart(naming: list[_Column], amounts: _Column, is_line: bool) -> Chart:
    numbers = [None if value is None else Decimal(str(value)) for value in amounts.values]
    finite = [Decimal(0), *(each for each in numbers if each is not None and each.is_finite())]
    least, most = min(finite), max(finite)
    times = list(map(_time, naming[0].values)) if is_line else [0.0] * len(numbers)

    def percent(value: Any, low: Any, high: Any) -> float:
        return round(float(100 * (value - low) / (high - low)), 3) if high > low else 0

    marks = [
        Mark(
            label=" · ".join("".join(cell(each.values[row])) for each in naming),
            value=amounts.values[row],
            across=percent(times[row], min(times), max(times)),
            level=percent(number, least, most) if number is not None and number.is_finite() else None,
        )
        for row, number in enumerate(numbers)
    ]
    title = f"{amounts.name} by {' and '.join(each.name for each in naming)}"
    return Chart(title, is_line, sorted(marks, key=lambda mark: mark.across), percent(0, least, most), least, most)


def _time(value: int | str) -> float:
    if isinstance(value, int):
        return value
    return (datetime.fromisoformat(value).replace(tzinfo=None) - datetime.min).total_seconds()
