"""Which of a file's first rows names its columns."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise, zip_longest
from statistics import median_high

from nl2sql_assets.project.file_options import MOST_TITLE_ROWS, FileOptions
from nl2sql_assets.sources.files.job import Unreadable

Row = list[str]

# These tell what a cell looks like. Whether it is read so is decided over its whole column.
LIKE_DATE = re.compile(
    r"(\d{1,2}([./-])(\d{1,2}|[^\W\d]{3,9})\2(\d{4}|\d\d)|\d{4}([./-])\d{1,2}\5\d{1,2}"
    r"|\d{1,2}\.? [^\W\d]{3,9}\.? \d{4}|[^\W\d]{3,9}\.? \d{1,2},? \d{4})([T, ].*)?"
)
LIKE_NUMBER = re.compile(
    r"[-−(]?[$€£¥]? ?[-(]?\d+([,.'’\s]\d{2,3})*([.,]\d+)?([eE][-+]\d+)?\s?[%$€£]?[-)]?|\+\d+[.,]\d+"
)
_YEAR = re.compile(r"(19|20)\d\d")
_SET_THE_ROW = "Set options.header_row to the header's row, or to 0 if there is none."


@dataclass(frozen=True)
class Header:
    # How many rows stand before the first row of data.
    height: int
    # Empty for a column that it does not name.
    names: list[str]
    warning: str | None = None


def find_header(top_rows: Sequence[Sequence[str | None]], options: FileOptions) -> Header:
    rows = [[" ".join((cell or "").split()) for cell in row] for row in top_rows]
    if not any(map(any, rows)):
        raise Unreadable("it is empty, so its columns are not known. Give it a header, or remove it.")
    if options.header_row == 0:
        return Header(0, [f"column{place}" for place in range(1, max(map(_end, rows)) + 1)])
    if options.header_row is not None:
        if options.header_row > len(rows) or not any(rows[options.header_row - 1]):
            raise Unreadable(f"row {options.header_row} is empty. Correct options.header_row.")
        return Header(options.header_row, rows[options.header_row - 1])

    # A title or a note is at most half as full as a usual row.
    usual = median_high(_fullness(row) for row in rows if any(row))
    first = next(index for index, row in enumerate(rows) if 2 * _fullness(row) > usual)
    for top in (first - 1, first):
        if 0 <= top < len(rows) - 1 and _are_one_header(rows[top], rows[top + 1]):
            return Header(top + 2, _joined(rows[top], rows[top + 1]), _title_warning(rows, top))
    index = _past_labels(rows, first)
    if _may_be_data(rows[index], rows[index + 1 :]):
        raise Unreadable(f"row {index + 1} looks like data, so it may have no header. {_SET_THE_ROW}")
    return Header(index + 1, rows[index], _title_warning(rows, index))


def _are_one_header(top: Row, bottom: Row) -> bool:
    """As when a name is merged across the names below it, and another is merged down."""
    pairs = list(zip_longest(top, bottom, fillvalue=""))
    are_names = all(_kind(cell) is None or _YEAR.fullmatch(cell) for cell in (*top, *bottom))
    spans = any(all(left) and not upper and lower for left, (upper, lower) in pairwise(pairs))
    names = [cell for cell in bottom if cell]
    needs_top = len(set(names)) < len(names) or any(upper and lower in ("", upper) for upper, lower in pairs)
    return are_names and spans and needs_top and sum(map(bool, top)) > 1 and not top[0].endswith(":")


def _joined(top: Row, bottom: Row) -> Row:
    names, spanning = [], ""
    for upper, lower in zip_longest(top, bottom, fillvalue=""):
        spanning = upper or spanning
        names.append(" ".join(dict.fromkeys([spanning, lower])).strip() if lower else upper)
    return names


def _past_labels(rows: list[Row], first: int) -> int:
    """Lines such as `Report, Sales` above the header can be nearly as full as it is."""
    widest = _fullness(rows[first])
    for index in range(first + 1, min(len(rows), MOST_TITLE_ROWS)):
        above, row = [each for each in rows[first:index] if any(each)], rows[index]
        below = [each for each in rows[index + 1 :] if any(each)]
        if not below or not all(all(each[: _end(each)]) and _end(each) <= widest for each in above):
            break
        if not any(row) or any(map(_kind, row)) or row[0].endswith(":"):
            continue
        are_labels = all(each[0].endswith(":") for each in above)
        is_set_apart = not any(rows[index - 1])
        names_values = any(kind and name for name, kind in zip(row, _column_kinds(below), strict=False))
        if _fullness(row) > widest and median_high(map(_fullness, below)) > widest:
            if are_labels or is_set_apart or names_values:
                return index
        elif are_labels and _fullness(row) == widest:
            return index
        elif not (is_set_apart and names_values and _fullness(row) == widest == 2):
            continue
        raise Unreadable(f"either row {first + 1} or row {index + 1} may be its header. {_SET_THE_ROW}")
    return first


def _may_be_data(row: Row, below: list[Row]) -> bool:
    """Whether it has numbers or dates, and only where the rows below have them too."""
    values = [cell for cell in row if _kind(cell)]
    kinds = _column_kinds([each for each in below if any(each)])
    if not values or any(cell and kind and _kind(cell) != kind for cell, kind in zip(row, kinds, strict=False)):
        return False
    # A column for each year.
    is_a_run = len(values) > 1 and all(map(_YEAR.fullmatch, values))
    is_a_run = is_a_run and all(abs(int(one) - int(other)) == 1 for one, other in pairwise(values))
    years_below = any(_YEAR.fullmatch(each[row.index(values[0])]) for each in below[:1] if len(each) >= _end(row))
    if is_a_run and not years_below:
        return False
    return len(values) == sum(map(bool, row)) or any(
        _kind(cell) and kind for cell, kind in zip(row, kinds, strict=False)
    )


def _column_kinds(rows: list[Row]) -> list[str | None]:
    """What most of each column's cells look like."""
    counts = (Counter(_kind(cell) for cell in column if cell) for column in zip_longest(*rows))
    return [count.most_common(1)[0][0] if count else None for count in counts]


def _kind(cell: str) -> str | None:
    return "date" if LIKE_DATE.fullmatch(cell) else "number" if LIKE_NUMBER.fullmatch(cell) else None


def _title_warning(rows: list[Row], index: int) -> str | None:
    if not any(map(any, rows[:index])):
        return None
    return f"Row {index + 1} is taken as the header, and the text above it as a title. Else set options.header_row."


def _fullness(row: Row) -> int:
    # A header may leave its first cell empty, above the rows' labels.
    has_open_corner = len(row) > 1 and not row[0] and all(row[1:])
    return sum(map(bool, row)) + has_open_corner


def _end(row: Row) -> int:
    """How many cells it has up to its last filled one."""
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)
