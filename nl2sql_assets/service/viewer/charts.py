"""Charts of a small result: bars by a label, or a line by date, one for each of its first columns of numbers."""

import re
from collections.abc import Sequence
from datetime import datetime
from decimal import Decimal
from typing import Any, NamedTuple
from xml.etree import ElementTree

import leather
from markupsafe import Markup

from nl2sql_assets.service.viewer.formatting import cell, is_numeric, shortened

MAX_CHART_ROWS = 400
_MAX_BARS = 60
_MAX_CHARTS = 3
_WIDTH, _LINE_HEIGHT, _BAR_HEIGHT, _AXIS_HEIGHT = 420, 240, 20, 66
_LABEL_CHARACTERS = 18
_DATE_AXIS = 100, 200
_DATE_TYPES = ("date", "timestamp", "timestamptz")
# Numbers that name something are no amounts.
_IDENTIFIER = re.compile(r"(^|_|\s)(id|ID|year|no|number)$|[a-z]Id$|key$")


class Chart(NamedTuple):
    title: str
    svg: Markup


def charts_of(columns: list[str], types: list[str], rows: list[list[Any]]) -> list[Chart]:
    """Empty unless a date or a label tells each row from the others, as anything else would have to be summed."""
    if not 2 <= len(rows) <= MAX_CHART_ROWS:
        return []
    values = list(zip(*rows, strict=True))
    naming = [place for place, kind in enumerate(types) if kind == "text" or kind in _DATE_TYPES]
    naming = [place for place in naming if len(set(values[place])) == len(rows)]
    dated = [place for place in naming if types[place] in _DATE_TYPES and None not in values[place]]
    if not dated and (not naming or len(rows) > _MAX_BARS):
        return []
    axis = (dated or naming)[0]
    draw = _line if dated else _bars
    charts = []
    for name, kind, column in zip(columns, types, values, strict=True):
        if is_numeric(kind) and not _IDENTIFIER.search(name) and (amounts := _amounts(column)):
            charts.append(Chart(f"{name} by {columns[axis]}", draw(values[axis], amounts)))
        if len(charts) == _MAX_CHARTS:
            break
    return charts


def _amounts(column: Sequence[object]) -> list[Decimal | None] | None:
    """None if there is nothing to draw, or a value that no axis can show."""
    amounts = [None if value is None else Decimal(str(value)) for value in column]
    sizes = [abs(amount) for amount in amounts if amount is not None]
    if not sizes or not all(size.is_finite() for size in sizes) or not 1e-12 < max(sizes) < 1e24:
        return None
    return amounts


def _bars(labels: Sequence[object], amounts: list[Decimal | None]) -> Markup:
    names = list(map(_short_label, labels))
    chart = leather.Chart()
    # By row number, as two labels may be the same once they are shortened.
    chart.add_bars([(amount, str(row)) for row, amount in enumerate(amounts)])
    chart.add_y_axis(tick_formatter=lambda row, *_: names[int(row)])
    chart.add_x_axis(tick_formatter=_short_number)
    chart.add_x_scale(*_range_from_zero(amounts))
    return _svg(chart, len(amounts) * _BAR_HEIGHT + _AXIS_HEIGHT)


def _line(days: Sequence[str], amounts: list[Decimal | None]) -> Markup:
    # The library would round an axis of dates outwards, so the days are spread over a range that is round already.
    start, end = _DATE_AXIS
    seconds = list(map(_seconds, days))
    first = min(seconds)
    span = (max(seconds) - first) or 1
    places = [start + (end - start) * (moment - first) / span for moment in seconds]
    ends = {start: min(days), end: max(days)}
    chart = leather.Chart()
    chart.add_line(sorted(zip(places, amounts, strict=True), key=lambda point: point[0]))
    chart.add_x_scale(start, end)
    chart.add_x_axis(ticks=list(ends), tick_formatter=lambda place, *_: ends[place][:16].replace("T", " "))
    chart.add_y_axis(tick_formatter=_short_number)
    chart.add_y_scale(*_range_from_zero(amounts))
    return _svg(chart, _LINE_HEIGHT)


def _seconds(text: str) -> float:
    return (datetime.fromisoformat(text).replace(tzinfo=None) - datetime.min).total_seconds()


def _range_from_zero(amounts: list[Decimal | None]) -> tuple[Decimal, Decimal]:
    present = [Decimal(0), *(amount for amount in amounts if amount is not None)]
    return min(present), max(present)


def _short_label(value: object) -> str:
    shown = cell(value)
    on_one_line = " ".join((shown.text + shown.note).split())
    return shortened(on_one_line, _LABEL_CHARACTERS)


def _short_number(value: Decimal | float, *_: object) -> str:
    number = float(value)
    for suffix, size in (("B", 1e9), ("M", 1e6), ("k", 1e3)):
        if size <= abs(number) < 1e12:
            return f"{number / size:.4g}{suffix}"
    return f"{number:.4g}"


def _svg(chart: leather.Chart, height: int) -> Markup:
    """ElementTree escapes the labels. Colours and fonts come from the page's style sheet."""
    root = ElementTree.Element("svg", {"viewBox": f"0 0 {_WIDTH} {height}", "aria-hidden": "true"})
    root.append(chart.to_svg_group(_WIDTH, height))
    return Markup(ElementTree.tostring(root, encoding="unicode"))
