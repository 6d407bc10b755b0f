"""Which table is which file, and what the datasource's `tables` lets a tenant see of it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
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
from nl2sql_assets.sources.files.job import Loading, Table, Unreadable
from nl2sql_assets.sources.files.session import Session

K = TypeVar("K")
V = TypeVar("V")


class Place(NamedTuple):
    """Where a table's rows are."""

    name: str
    file: File
    sheet: str | None = None
    # The table names of all its workbook's sheets.
    sheets: tuple[str, ...] = ()

    @property
    def id(self) -> TableId:
        return TableId((self.name,), sheets=self.sheets)


class Described(NamedTuple):
    schema: pa.Schema
    warnings: list[ColumnWarning]


# Typing a table takes a pass over its file, so the outcome is kept for as long as the file stays the same.
_described: LRUCache[str, Described] = LRUCache(1024)
_sheets: LRUCache[tuple[object, ...], list[str]] = LRUCache(1024)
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
        self._copies: dict[File, Path] = {}

    def names(self) -> list[str]:
        """All that the tenant may name. Of a workbook that cannot be opened, only the first sheet."""
        places = []
        for file in self._files:
            try:
                places += self._places_in(file)
            except Unreadable:
                places.append(Place(file.stem, file))
        return list(dict.fromkeys(place.name for place in places if self._entries.entry_for(place.id)))

    def rule(self, place: Place) -> TableRule:
        if len(self._entries.naming(place.id)) > 1:
            raise ConfigError(f"the datasource's tables names '{place.name}' twice. The operator must correct it.")
        return self._entries.rules[str(self._entries.entry_for(place.id))]

    def has(self, name: str) -> bool:
        return self._is_listed(name) and any(self._entries.entry_for(place.id) for place in self._places_named(name))

    def find(self, name: str) -> Place:
        self._check_entries()
        named = self._places_named(name) if self._is_listed(name) else []
        places = [place for place in named if self._entries.entry_for(place.id)]
        if len(places) > 1:
            files = " and ".join(f"'{place.file.name}'" for place in places)
            raise QueryError(f"The table '{name}' could be any of {files}. Rename one.")
        if places:
            return places[0]
        # The same words for a table that is hidden and for one that is missing.
        offer = nearest(name, [file.stem for file in self._files if self._is_listed(file.stem) and file.stem != name])
        raise QueryError(f"There is no table '{name}' in datasource '{self._datasource.name}'. {offer}")

    def load(self, place: Place) -> Table:
        file, own = place.file, self.rule(place).options
        declared = {folded(name): each.type for name, each in self.rule(place).columns.items() if each.type}
        options = self._options.model_copy(update=own.model_dump(exclude_unset=True) if own else {})
        with _naming(file):
            loading = Loading(
                name=place.name,
                path=self._copy(file, options.encoding),
                suffix=file.suffix,
                sheet=place.sheet,
                options=options,
                rule=self.rule(place),
                has_own_rule=bool(self._entries.naming(place.id)),
                fixed_parameters=self._fixed,
                stored_time_zone=self._datasource.settings.stored_time_zone,
                types={**dict.fromkeys(self._text_columns, "text"), **declared},
            )
            table = self._session.load(file, loading)
        with _lock:
            _described[self._key(place)] = Described(table.schema, table.warnings)
        return table

    def describe(self, place: Place) -> Described:
        if (known := _remembered(_described, self._key(place))) is not None:
            return known
        table = self.load(place)
        return Described(table.schema, table.warnings)

    @cached_property
    def _files(self) -> list[File]:
        with access_errors(self._datasource):
            return self._folder.files()

    def _is_listed(self, name: str) -> bool:
        return self._entries.entry_for(TableId((name,))) is not None

    def _places_named(self, name: str) -> list[Place]:
        wanted = folded(name)
        files = [file for file in self._files if folded(file.stem) == wanted]
        if len(files) > 1:
            return [Place(file.stem, file) for file in files]
        files = files or [file for file in self._files if wanted.startswith(f"{folded(file.stem)}__")]
        return [place for file in files for place in self._places_in(file) if folded(place.name) == wanted]

    def _places_in(self, file: File) -> list[Place]:
        if file.suffix != ".xlsx":
            return [Place(file.stem, file)]
        if (sheets := _remembered(_sheets, file.identity)) is None:
            with _naming(file):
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
        return repr((place, self._options, self.rule(place), self._fixed, zone, sorted(self._text_columns)))


def _remembered(cache: LRUCache[K, V], key: K) -> V | None:
    with _lock:
        return cache.get(key)


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except Unreadable as problem:
        raise Unreadable(f"Cannot read '{file.name}': {problem}") from None
