"""What passes between a sub-query and the worker process that reads files for it."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.job import Step
from nl2sql_assets.errors import LimitExceeded, QueryError
from nl2sql_assets.project.config import TableRule
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.project.plan import CombineNode


class Unreadable(QueryError):
    """What is wrong with one file, and the remedy. Whoever catches it adds the file's name."""


@contextmanager
def naming(file_name: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as problem:
        raise Unreadable(f"Cannot read '{file_name}': {str(problem).removeprefix('Cannot read ')}") from None


class Part(NamedTuple):
    """One file of a sub-folder."""

    name: str
    path: Path
    # What its key=value folders say.
    keys: Mapping[str, str | None]


@dataclass(frozen=True)
class Loading:
    """One table to be read from a file. A text file is in UTF-8 by now, and its lines end in a line feed."""

    name: str
    path: Path
    suffix: str
    sheet: str | None
    options: FileOptions
    rule: TableRule
    # False under "*", whose hidden columns a table need not have.
    has_own_rule: bool
    # For the rule's `where`: the tenant's id and fixed parameters.
    fixed_parameters: Mapping[str, object]
    stored_time_zone: str | None
    # By folded name. A column that is to be text keeps its spelling.
    types: Mapping[str, str]
    # For a sub-folder: its files, the folded names of the columns that may be used, and whether rows are needed.
    parts: Sequence[Part] = ()
    wanted: Collection[str] | None = None
    has_rows: bool = True


@dataclass(frozen=True)
class Table:
    """A Parquet file with just what the tenant may see."""

    path: Path
    schema: pa.Schema
    warnings: list[ColumnWarning] = field(default_factory=list)
    # The numbers of the chosen rows that are totals or notes.
    left_out: Sequence[int] = ()


def step_of(sql: str, tables: Iterable[str]) -> Step:
    return Step("query", CombineNode(sql=sql), list(tables))


def past_memory_limit(megabytes: int) -> LimitExceeded:
    return LimitExceeded(
        f"The query over files needs more than limits.memory_mb ({megabytes} MB), even with spilling to disk. "
        "Narrow it, or raise the limit."
    )
