"""The `options` of a datasource of files."""

from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator

from nl2sql_assets.project.model import Count, Model, OneOrMore

MOST_TITLE_ROWS = 50


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("must be an encoding's name, such as utf-8, cp1252 or utf-16.") from None
    return name


def _date_format(pattern: str) -> str:
    example = datetime(2001, 11, 23, tzinfo=UTC)
    try:
        keeps_the_day = datetime.strptime(example.strftime(pattern), pattern).date() == example.date()
    except Exception:
        keeps_the_day = False
    if not keeps_the_day:
        raise ValueError("must spell a day, a month and a year with strptime's codes, such as %d.%m.%Y.")
    return pattern


def _one_character(delimiter: str) -> str:
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise ValueError('must be one character, such as ";" or "\\t".')
    return delimiter


def _near_the_top(row: int) -> int:
    if row > MOST_TITLE_ROWS:
        raise ValueError(f"must be one of the first {MOST_TITLE_ROWS} rows.")
    return row


class FileOptions(Model):
    """What a file cannot tell. They hold for a datasource's files, or for one entry of its `tables`."""

    encoding: Annotated[str, AfterValidator(_text_encoding)] = "utf-8"
    """Of text files that have no byte-order mark."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. The other one may group thousands."""
    date_format: Annotated[list[Annotated[str, AfterValidator(_date_format)]], OneOrMore] = []
    """How dates are spelt: one strptime format, or several, of which each column must keep to one."""
    delimiter: Annotated[str, AfterValidator(_one_character)] | None = None
    header_row: Annotated[Count, AfterValidator(_near_the_top)] | None = None
    """The row that names the columns, counted from 1. With 0 there is none."""
