"""The operator's `views`. A broken one is found when it is used, and stops nothing else."""

from collections.abc import Iterable

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.config import VIEWS, Config, View
from nl2sql_assets.project.document import Document
from nl2sql_assets.project.ids import check_name
from nl2sql_assets.project.loading import MAX_TABLES, table_paths


class Views(dict[str, View]):
    def __init__(self, config: Config, document: Document) -> None:
        super().__init__(config.views)
        self._document = document
        self._is_a_datasource = VIEWS in map(str.lower, config.datasources)
        self._by_folded = {name.lower(): name for name in self}
        if self and self._is_a_datasource:
            raise document.error((VIEWS,), f"a datasource is called {VIEWS} too. Rename that.")

    def named(self, path: tuple[str, ...]) -> str | None:
        """The view that a statement means by this."""
        return self._by_folded.get(path[1].lower()) if len(path) == 2 and path[0].lower() == VIEWS else None

    def tables_behind(self, paths: Iterable[tuple[str, ...]], under_way: tuple[str, ...] = ()) -> list[tuple[str, ...]]:
        """With each view's own tables in its place, as often as they are named. It stops once they are too many."""
        found: list[tuple[str, ...]] = []
        for path in paths:
            name = self.named(path)
            if name in under_way:
                raise self.mistake(str(name), f"it reads itself: {' -> '.join((*under_way, str(name)))}. Break that.")
            found += self.tables_behind(self._tables_of(name), (*under_way, name)) if name else [path]
            if len(found) > MAX_TABLES:
                break
        return found

    def mistake(self, name: str, problem: str) -> ConfigError:
        return self._document.error((VIEWS, name, "sql"), problem)

    def _tables_of(self, name: str) -> list[tuple[str, ...]]:
        try:
            check_name(name, "name for a view")
            return table_paths(self[name].sql, is_saved=True)
        except ConfigError as error:
            raise self.mistake(name, str(error)) from None
