"""A sub-folder as one table: its files, and the columns that their key=value folders give."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.casts import cast_exact, misfits
from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.folder import File
from nl2sql_assets.sources.files.job import Unreadable

MOST_FILES = 100_000
_SUFFIXES = (".parquet", ".csv", ".tsv")
# Their folders keep files whose rows have been deleted or replaced.
_TABLE_FORMATS = re.compile(r"/(_delta_log|\.hoodie)/|\.metadata\.json$")
_NO_VALUE = ("__HIVE_DEFAULT_PARTITION__", "NULL")
_INTEGER = r"0|-?[1-9]\d{0,17}"


@dataclass(frozen=True)
class Partitions:
    files: Sequence[File]
    # By column, each file's value as it is spelled, and the column's type.
    texts: Mapping[str, Sequence[str | None]]
    types: Mapping[str, str]
    # How many files are of another kind, and so are left out.
    others: int = 0

    @property
    def suffix(self) -> str:
        return self.files[0].suffix

    def keys(self) -> pa.Table:
        columns = {name: pa.array(texts, pa.string()) for name, texts in self.texts.items()}
        typed = {name: cast_exact(texts, parse_type(self.types[name])) for name, texts in columns.items()}
        for name in (name for name in columns if misfits(columns[name], typed[name]).true_count):
            raise Unreadable(
                f"one of its {name}= folders does not fit {self.types[name]}. Rename it, or correct `columns`."
            )
        return pa.table(typed)

    def only(self, numbers: Sequence[int]) -> "Partitions":
        """With none, the last file stays, to show the columns. What left it out leaves out its rows too."""
        numbers = numbers or [-1]
        texts = {name: [values[number] for number in numbers] for name, values in self.texts.items()}
        return replace(self, files=[self.files[number] for number in numbers], texts=texts)


def data_files(listed: Iterable[File]) -> tuple[list[File], int]:
    """Those that hold its rows, in order, and the number of others."""
    files = sorted(islice(listed, MOST_FILES + 1), key=lambda file: file.name)
    if len(files) > MOST_FILES:
        raise Unreadable(f"it has over {MOST_FILES:,} files. Merge them, or read it through Trino.")
    if any(_TABLE_FORMATS.search(file.name) for file in files):
        raise Unreadable("it is a Delta, Iceberg or Hudi table, whose files also hold old rows. Read it through Trino.")
    # Writers keep their marks and unfinished files under such names.
    files = [file for file in files if not re.search(r"/[_.][^/=]*(/|$)|/~\$", file.name)]
    data = [file for file in files if file.suffix in _SUFFIXES]
    if len({file.suffix == ".parquet" for file in data}) > 1:
        raise Unreadable("it has both Parquet and CSV files, which may hold the same rows. Keep one kind.")
    return data, len(files) - len(data)


def partitions_of(listed: Iterable[File], owners: Mapping[str, str], declared: Mapping[str, str]) -> Partitions:
    """`owners` has a pattern for each column that must equal a tenant's value. Others' folders then sway no type."""
    files, others = data_files(listed)
    if not files:
        raise Unreadable("it has no Parquet or CSV file. Add one.")
    spellings: dict[str, str] = {}
    values = [dict(_pairs(file, spellings)) for file in files]
    found = Partitions(files, {name: [each.get(name) for each in values] for name in spellings.values()}, {}, others)
    for name, pattern in owners.items():
        if column := spellings.get(name):
            matches = pc.match_substring_regex(pa.array(found.texts[column], pa.string()), pattern)
            found = found.only(pc.indices_nonzero(matches).to_pylist())
    types = {
        name: declared.get(folded(name)) or _type(texts, folded(name) in owners) for name, texts in found.texts.items()
    }
    return replace(found, types=types)


def _pairs(file: File, spellings: dict[str, str]) -> Iterable[tuple[str, str | None]]:
    for folder in file.name.split("/")[1:-1]:
        key, is_pair, value = map(unquote, folder.partition("="))
        if key and is_pair:
            yield spellings.setdefault(folded(key), key), None if value in _NO_VALUE else value


def _type(texts: Sequence[str | None], is_an_owner: bool) -> str:
    """month=07 is a number, but the tenant 07 is not the tenant 7."""
    given = [text for text in set(texts) if text is not None]
    if given and all(re.fullmatch(_INTEGER if is_an_owner else rf"{_INTEGER}|0\d", text, re.ASCII) for text in given):
        return "int"
    are_days = all(re.fullmatch(r"\d{4}-\d\d-\d\d", text) for text in given)
    return "date" if given and are_days and not cast_exact(pa.array(given), pa.date32()).null_count else "text"
