"""The operator's views, as tables with the columns that they have for one caller."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import suppress

import pyarrow as pa
from cachetools import LRUCache, cached

from nl2sql_assets.combine.job import Settings
from nl2sql_assets.databases.dialect import READ_AS_IT_IS
from nl2sql_assets.errors import CombineError, ConfigError
from nl2sql_assets.planner.split import Splitting
from nl2sql_assets.planner.tables import Table, TablePath, stored_column
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import VIEWS
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.parameters import RESERVED
from nl2sql_assets.project.tables import folded
from nl2sql_assets.runtime.views import with_views


def view_tables(project: Project, caller: Caller, by_name: Mapping[str, Table]) -> Iterator[Table]:
    """Without those that are broken, or that need something that the caller may not see."""
    for name, view in project.views.items():
        with suppress(ConfigError, CombineError, KeyError):
            settings = Settings(
                {**project.fixed_parameters(caller), RESERVED: caller.tenant_id}, caller.time_zone or "UTC"
            )
            sql, paths = with_views(project, f'FROM {VIEWS}."{name}"', settings.parameters)
            schema = _bound(sql, {path: by_name[folded(".".join(path))] for path in paths}, settings)
            columns = tuple(stored_column(field.name, field) for field in schema or ())
            yield Table(VIEWS, (name,), READ_AS_IT_IS, columns, description=view.description)


def _key(sql: str, tables: Mapping[TablePath, Table], settings: Settings) -> int:
    return hash((sql, *(str(table.schema) for table in tables.values()), repr(settings)))


@cached(LRUCache(1024), _key, threading.Lock())
def _bound(sql: str, tables: Mapping[TablePath, Table], settings: Settings) -> pa.Schema | None:
    return Splitting(sql, tables, settings).bind()
