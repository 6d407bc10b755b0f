"""Which table is which file, and what the datasource's `tables` lets a tenant see of it."""

import hashlib
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import cached_property
from itertools import islice
from pathlib import Path
from threading import Lock
from typing import NamedTuple, TypeVar

import pyarrow as pa
from cachetools import LRUCache

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.errors import ConfigError, QueryError, nearest
from nl2sql_assets.project.config import OTHER_TABLES, TableRule
from nl2sql_assets.project.datasource import TENANT
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.project.tables import Entries, TableId, folded
from nl2sql_assets.sources.files.copies import local_copy
from nl2sql_assets.sources.files.folder import File, access_errors, folder_of
from nl2sql_assets.sources.files.job import Loading, Part, Table, Unreadable, naming
from nl2sql_assets.sources.files.partitions import MOST_FILES, Partitions, data_files, partitions_of
from nl2sql_assets.sources.files.session import Session
from nl2sql_assets.sources.files.tenant_values import Condition

K = TypeVar("K")
V = TypeVar("V")


class Place(NamedTuple):
    """Where a table's rows are."""

    name: str
    file: File
    sheet: str | None = None
    # The table names of all its workbook's sheets.
    sheets: tuple[str, ...] = ()
    # Of a sub-folder: the files that are to be read.
    partitions: Partitions | None = None

    @property
    def files(self) -> Sequence[File]:
        return self.partitions.files if self.partitions else [self.file]

    @property
    def id(self) -> TableId:
        return TableId((self.name,), sheets=self.sheets)


class Described(NamedTuple):
    schema: pa.Schema
    warnings: list[ColumnWarning]


# Typing a table takes a pass over its file, so the outcome is kept for as long as the file stays the same.
# Sizes are counted in columns and in sheets.
_described: LRUCache[str, Described] = LRUCache(100_000, lambda each: min(10 + len(each.schema), 100_000))
_sheets: LRUCache[tuple[object, ...], list[str]] = LRUCache(100_000, lambda each: min(10 + len(each), 100_000))
_lock = Lock()


class Tables:
    """One tenant's tables, for one query or listing."""

    def __init__(self, session: Session, text_columns: Iterable[str] = ()) -> None:
        self._text_columns = frozenset(map(folded, text_columns))
        self._session = session
        self._datasource = datasource = session.datasource
        self._folder = folder_of(datasource)
        self._options = FileOptions.model_validate(datasource.settings.options)
        self._fixed = datasource.fixed_values
        tables = datasource.settings.tables
        self._entries = Entries({OTHER_TABLES: TableRule()} if tables is None else tables)
        self._listings: dict[File, list[File]] = {}
        self._copies: dict[File, Path] = {}

    def names(self) -> list[str]:
        """All that the tenant may name. Of a workbook that cannot be opened, only the first sheet."""
        places = []
        for file in self._files:
            try:
                places += self._places_in(file)
            except Unreadable:
                places.append(Place(file.stem, file))
        listed = [place for place in places if self._entries.entry_for(place.id)]
        return list(dict.fromkeys(place.name for place in listed if self._holds_rows(place.file)))

    def rule(self, place: Place) -> TableRule:
        if len(self._entries.naming(place.id)) > 1:
            raise ConfigError(f"the datasource's tables names '{place.name}' twice. The operator must correct it.")
        return self._entries.rules[str(self._entries.entry_for(place.id))]

    def has(self, name: str) -> bool:
        return self._is_listed(name) and any(self._entries.entry_for(place.id) for place in self._places_named(name))

    def find(self, name: str, sql: str | None = None, now: datetime | None = None) -> Place:
        """Of a sub-folder, the files that this SQL may get rows from, or with none only the last."""
        self._check_entries()
        named = self._places_named(name) if self._is_listed(name) else []
        places = [place for place in named if self._entries.entry_for(place.id)]
        if len(places) > 1:
            files = " and ".join(f"'{place.file.name}'" for place in places)
            raise QueryError(f"The table '{name}' could be any of {files}. Rename one.")
        if places:
            return self._with_partitions(places[0], sql, now) if places[0].file.is_folder else places[0]
        # The same words for a table that is hidden and for one that is missing.
        offer = nearest(name, [file.stem for file in self._files if self._is_listed(file.stem) and file.stem != name])
        raise QueryError(f"There is no table '{name}' in datasource '{self._datasource.name}'. {offer}")

    def load(self, place: Place, wanted: Collection[str] | None = None, *, has_rows: bool = True) -> Table:
        """A sub-folder of Parquet files leaves out the columns that are not `wanted`, and perhaps all rows."""
        file, own, partitions = place.file, self.rule(place).options, place.partitions
        declared = self._declared(place) | {
            folded(name): each for name, each in (partitions.types if partitions else {}).items()
        }
        options = self._options.model_copy(update=own.model_dump(exclude_unset=True) if own else {})
        with naming(file.name):
            loading = Loading(
                name=place.name,
                path=self._copy(place.files[0], options.encoding),
                suffix=place.files[0].suffix,
                sheet=place.sheet,
                options=options,
                rule=self.rule(place),
                has_own_rule=bool(self._entries.naming(place.id)),
                fixed_parameters=self._fixed,
                stored_time_zone=self._datasource.settings.stored_time_zone,
                types={**dict.fromkeys(self._text_columns, "text"), **declared},
            )
            if partitions:
                parts = [
                    Part(
                        each.name,
                        self._copy(each, options.encoding),
                        {key: texts[n] for key, texts in partitions.texts.items()},
                    )
                    for n, each in enumerate(partitions.files)
                ]
                # A rule may use any column.
                loading = replace(
                    loading, parts=parts, wanted=None if loading.rule.restricts else wanted, has_rows=has_rows
                )
            table = self._session.load(file, loading)
        if partitions and partitions.others:
            left_out = f"{partitions.others} of its files are neither Parquet nor CSV, and are left out."
            table.warnings.append(ColumnWarning("file_doubt", None, left_out))
        if loading.wanted is None:
            with _lock:
                _described[self._key(place)] = Described(table.schema, table.warnings)
        return table

    def describe(self, place: Place) -> Described:
        if (known := _remembered(_described, self._key(place))) is not None:
            return known
        table = self.load(place, has_rows=False)
        return Described(table.schema, table.warnings)

    @cached_property
    def _files(self) -> list[File]:
        with access_errors(self._datasource):
            return self._folder.files()

    def _declared(self, place: Place) -> dict[str, str]:
        return {folded(name): each.type for name, each in self.rule(place).columns.items() if each.type}

    def _below(self, folder: File) -> list[File]:
        if folder not in self._listings:
            with access_errors(self._datasource):
                self._listings[folder] = list(islice(self._folder.files_below(folder), MOST_FILES + 1))
        return self._listings[folder]

    def _holds_rows(self, file: File) -> bool:
        """A sub-folder that cannot be read is listed, so that its error shows."""
        with suppress(QueryError):
            return not file.is_folder or bool(data_files(self._below(file))[0])
        return True

    def _with_partitions(self, place: Place, sql: str | None, now: datetime | None) -> Place:
        rule = self.rule(place)
        owners = {}
        # Loading the table says what is wrong with it.
        with suppress(ConfigError):
            owners = {
                folded(name): each for name, each in Condition(rule.where or "true", self._fixed).owner_patterns()
            }
        with naming(place.file.name):
            partitions = partitions_of(self._below(place.file), owners, self._declared(place))
            keys = partitions.keys()
        keys = keys.select([name for name in keys.column_names if folded(name) not in map(folded, rule.hide)])
        if sql is None:
            partitions = partitions.only([])
        elif keys.num_columns:
            partitions = partitions.only(self._session.wanted_files(sql, place.name, keys, now))
        return place._replace(partitions=partitions)

    def _is_listed(self, name: str) -> bool:
        return self._entries.entry_for(TableId((name,))) is not None

    def _places_named(self, name: str) -> list[Place]:
        wanted = folded(name)
        files = [file for file in self._files if folded(file.stem) == wanted and self._holds_rows(file)]
        if len(files) > 1:
            return [Place(file.stem, file) for file in files]
        files = files or [file for file in self._files if wanted.startswith(f"{folded(file.stem)}__")]
        return [place for file in files for place in self._places_in(file) if folded(place.name) == wanted]

    def _places_in(self, file: File) -> list[Place]:
        if file.suffix != ".xlsx":
            return [Place(file.stem, file)]
        if (sheets := _remembered(_sheets, file.identity)) is None:
            with naming(file.name):
                sheets = self._session.sheet_names(file, self._copy(file))
            with _lock:
                _sheets[file.identity] = sheets
        names = (file.stem, *(f"{file.stem}__{sheet}" for sheet in sheets[1:]))
        return [Place(name, file, sheet, names) for name, sheet in zip(names, sheets, strict=False)]

    def _check_entries(self) -> None:
        """In a folder that tenants share, a misspelt entry would leave its table to "*"."""
        entries = self._datasource.settings.tables or {}
        if OTHER_TABLES not in entries or TENANT in (self._datasource.settings.files or ""):
            return
        for entry, rule in entries.items():
            if entry != OTHER_TABLES and rule.restricts and not self._places_named(entry):
                raise ConfigError(
                    f"the entry '{entry}' in the datasource's tables matches no file, and \"{OTHER_TABLES}\" would "
                    "show all of the one that is meant. The operator must correct it."
                )

    def _copy(self, file: File, encoding: str = "utf-8") -> Path:
        if file not in self._copies:
            target = self._session.scratch / f"copy-{len(self._copies)}{file.suffix}"
            with access_errors(self._datasource):
                self._copies[file] = local_copy(self._folder, file, encoding, target, self._session.check)
        return self._copies[file]

    def _key(self, place: Place) -> str:
        zone = self._datasource.settings.stored_time_zone
        facts = place, self._options, self.rule(place), self._fixed, zone, sorted(self._text_columns)
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _remembered(cache: LRUCache[K, V], key: K) -> V | None:
    with _lock:
        return cache.get(key)
