"""Which table is which file, and what the datasource's `tables` lets a tenant see of it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import NamedTuple

import pyarrow as pa
from cachetools import LRUCache

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.errors import ConfigError, SourceError, nearest
from nl2sql_assets.project.config import OTHER_TABLES, TableRule
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.sources.files.copies import local_copy
from nl2sql_assets.sources.files.folder import TENANT, File, access_errors, folder_of
from nl2sql_assets.sources.files.job import Loading, Table, Unreadable, folded
from nl2sql_assets.sources.files.session import Session


class Place(NamedTuple):
    """Where a table's rows are."""

    name: str
    file: File
    sheet: int = 0


class Described(NamedTuple):
    schema: pa.Schema
    warnings: list[ColumnWarning]


# Typing a table takes a pass over its file, so the outcome is kept for as long as the file stays the same.
_described: LRUCache[str, Described] = LRUCache(1024)
_described_lock = Lock()


class Tables:
    """One tenant's tables, for one query or listing."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._datasource = datasource = session.datasource
        self._folder = folder_of(datasource)
        self._options = FileOptions.model_validate(datasource.settings.options)
        self._fixed = {**datasource.tenant_parameters, RESERVED: datasource.tenant_id}
        self._copies: dict[File, Path] = {}

    def names(self) -> list[str]:
        """All that the tenant may name. Of a workbook that cannot be opened, only the first sheet."""
        names = []
        for file in self._files:
            try:
                names += [place.name for place in self._places_in(file)]
            except Unreadable:
                names.append(file.stem)
        return [name for name in dict.fromkeys(names) if self.rule(name) is not None]

    def rule(self, name: str) -> TableRule | None:
        """None if the table is not to be seen."""
        entries = self._datasource.settings.tables
        if entries is None:
            return TableRule()
        matching = [rule for entry, rule in entries.items() if folded(entry) == folded(name)]
        if len(matching) > 1:
            raise ConfigError(f"the datasource's tables names '{name}' twice. The operator must correct it.")
        return matching[0] if matching else entries.get(OTHER_TABLES)

    def find(self, name: str) -> Place:
        self._check_entries()
        places = self._places_named(name) if self.rule(name) is not None else []
        if len(places) > 1:
            files = " and ".join(f"'{place.file.name}'" for place in places)
            raise SourceError(f"The table '{name}' could be any of {files}. Rename one.")
        if places:
            return places[0]
        # The same words for a table that is hidden and for one that is missing.
        offer = nearest(name, [file.stem for file in self._files if self.rule(file.stem) is not None])
        raise SourceError(f"There is no table '{name}' in datasource '{self._datasource.name}'. {offer}")

    def load(self, place: Place) -> Table:
        file = place.file
        rule = self.rule(place.name)
        assert rule is not None
        with _naming(file):
            loading = Loading(
                name=place.name,
                path=self._copy(file),
                suffix=file.suffix,
                sheet=place.sheet,
                options=self._options,
                rule=rule,
                has_own_rule=rule is not (self._datasource.settings.tables or {}).get(OTHER_TABLES),
                fixed_parameters=self._fixed,
            )
            table = self._session.load(file, loading)
        with _described_lock:
            _described[self._key(place)] = Described(table.schema, table.warnings)
        return table

    def describe(self, place: Place) -> Described:
        with _described_lock:
            known = _described.get(self._key(place))
        if known is not None:
            return known
        table = self.load(place)
        return Described(table.schema, table.warnings)

    @cached_property
    def _files(self) -> list[File]:
        with access_errors(self._datasource):
            return self._folder.files()

    def _places_named(self, name: str) -> list[Place]:
        wanted = folded(name)
        places = [Place(file.stem, file) for file in self._files if folded(file.stem) == wanted]
        if places:
            return places
        for file in self._files:
            if wanted.startswith(f"{folded(file.stem)}__"):
                places += [place for place in self._places_in(file) if folded(place.name) == wanted]
        return places

    def _places_in(self, file: File) -> list[Place]:
        if file.suffix != ".xlsx":
            return [Place(file.stem, file)]
        with _naming(file):
            sheets = self._session.sheet_names(file, self._copy(file))
        further = [Place(f"{file.stem}__{sheet}", file, number) for number, sheet in enumerate(sheets) if number]
        return [Place(file.stem, file), *further]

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

    def _copy(self, file: File) -> Path:
        if file not in self._copies:
            target = self._session.scratch / f"copy-{len(self._copies)}{file.suffix}"
            with access_errors(self._datasource):
                self._copies[file] = local_copy(self._folder, file, self._options.encoding, target, self._session.check)
        return self._copies[file]

    def _key(self, place: Place) -> str:
        return repr((place, self._options, self.rule(place.name), self._fixed))


@contextmanager
def _naming(file: File) -> Iterator[None]:
    try:
        yield
    except Unreadable as problem:
        raise Unreadable(f"Cannot read '{file.name}': {problem}") from None
