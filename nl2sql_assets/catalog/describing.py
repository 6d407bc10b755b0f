"""The tables that a caller's statements may name, with their keys and values."""

import re
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from datetime import datetime
from time import monotonic
from zoneinfo import ZoneInfo

from nl2sql_assets.catalog.models import (
    Catalog,
    ColumnDescription,
    DatasourceDescription,
    ForeignKey,
    PlanDescription,
    TableDescription,
)
from nl2sql_assets.catalog.views import view_tables
from nl2sql_assets.columns.names import sql_type
from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.planner.tables import Reference, Table
from nl2sql_assets.planner.writing import sample_query
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import VIEWS
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.tables import folded
from nl2sql_assets.runtime.dialects import backend_of
from nl2sql_assets.runtime.samples import Sampler
from nl2sql_assets.runtime.statements import listed_tables
from nl2sql_assets.runtime.validation import datasources_for_asking
from nl2sql_assets.storage.workspace import Workspace

_AT_ONCE = 4
# No further table is sampled after this. The next call goes on from there.
_SAMPLING_SECONDS = 5


def catalog_of(workspace: Workspace, caller: Caller, plans: Mapping[str, Plan], search: str | None) -> Catalog:
    """With a `search` of None, it has no datasources."""
    zone = caller.time_zone or "UTC"
    described = {}
    for name, plan in plans.items():
        defaults = {key: value for key, value in plan.parameters.items() if key not in caller.parameters}
        described[name] = PlanDescription(description=plan.description, parameters=as_json(defaults))
    return Catalog(
        time_zone=zone,
        today=datetime.now(ZoneInfo(zone)).date(),
        datasources={} if search is None else _datasources(workspace, caller, search),
        plans=described,
    )


def _datasources(workspace: Workspace, caller: Caller, search: str) -> dict[str, DatasourceDescription]:
    project, names = workspace.project, datasources_for_asking(workspace.project, caller)
    described, tables = {}, []
    with ThreadPoolExecutor(_AT_ONCE, "nl2sql-catalog") as pool:
        listings = [pool.submit(copy_context().run, listed_tables, workspace, caller, name) for name in names]
    for name, listing in zip(names, listings, strict=True):
        description = project.written_datasource(caller, name).settings.description
        described[name] = DatasourceDescription(
            dialect=backend_of(project, caller.tenant_id, name), description=description
        )
        try:
            tables += listing.result()
        except Nl2sqlError as error:
            # One server that is down must not hide the others.
            described[name].error = str(error)
    by_name = {folded(name): table for table in tables for name in table.names}
    if views := list(view_tables(project, caller, by_name)):
        described[VIEWS] = DatasourceDescription(dialect=None, description="The operator's definitions.")
    chosen = _matching([*tables, *views], search, by_name)
    values = _values(Sampler(workspace, caller), [table for table in chosen if table not in views])
    for table in chosen:
        described[table.datasource].tables[".".join(table.path)] = _described(table, values.get(table, {}), by_name)
    return described


def _matching(tables: list[Table], search: str, by_name: Mapping[str, Table]) -> list[Table]:
    """Those that have any of its words, and those that they refer to."""
    words = [word[:-1] if len(word) > 3 and word.endswith("s") else word for word in re.findall(r"\w+", folded(search))]
    if not search.strip():
        return tables
    found = set()
    for table in tables:
        parts = [
            *table.path,
            table.description,
            *(part for each in table.columns for part in (each.name, each.description)),
        ]
        text = folded(" ".join(filter(None, parts)))
        if any(word in text for word in words or [folded(search)]):
            found |= {table, *(_target(key, by_name) for key in table.references)}
    return [table for table in tables if table in found]


def _values(sampler: Sampler, tables: Iterable[Table]) -> dict[Table, dict[str, list[str] | None]]:
    give_up = monotonic() + _SAMPLING_SECONDS
    queries = {table: query for table in tables if (query := sample_query(table, table.columns))}
    found = {table: known.values for table, query in queries.items() if (known := sampler.remembered(query))}

    def sample(table: Table) -> None:
        with suppress(Nl2sqlError):
            found[table] = sampler.sample(queries[table]).values if monotonic() < give_up else {}

    with ThreadPoolExecutor(_AT_ONCE, "nl2sql-catalog") as pool:
        samples = [pool.submit(copy_context().run, sample, table) for table in queries.keys() - found.keys()]
    for each in samples:
        each.result()
    return found


def _target(key: Reference, by_name: Mapping[str, Table]) -> Table | None:
    """None unless the caller may see it, with those columns."""
    table = by_name.get(folded(key.table))
    return table if table and all(map(table.column, key.referenced_columns)) else None


def _described(table: Table, values: Mapping[str, list[str] | None], by_name: Mapping[str, Table]) -> TableDescription:
    foreign_keys = [
        ForeignKey(
            columns=list(key.columns),
            table=".".join(target.path) if target.datasource == table.datasource else str(target),
            referenced_columns=list(key.referenced_columns),
        )
        for key in dict.fromkeys(table.references)
        if (target := _target(key, by_name))
    ]
    columns = [
        ColumnDescription(
            name=each.name,
            type=each.declared,
            sql_type="DECIMAL"
            if each.kind == "decimal" and sql_type(each.field) == "UNKNOWN"
            else sql_type(each.field),
            description=each.description,
            values=(list(each.labels) or values.get(each.name) or None) if each.is_sampled else None,
        )
        for each in table.columns
    ]
    return TableDescription(
        description=table.description,
        columns=columns,
        primary_key=list(table.primary_key) if all(map(table.column, table.primary_key)) else [],
        foreign_keys=sorted(foreign_keys, key=lambda key: key.columns),
    )
