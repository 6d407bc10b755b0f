"""An API's `tables`: each entry is a call of the operator's, and its records are read as the entry's columns."""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import pyarrow as pa

from nl2sql_assets.columns.intake import from_python
from nl2sql_assets.columns.names import TIMESTAMP, TIMESTAMPTZ, parse_type, type_name
from nl2sql_assets.databases.dialect import Dialect
from nl2sql_assets.errors import QueryError
from nl2sql_assets.planner.tables import Column, Table, stored_column, with_entry
from nl2sql_assets.project.config import ColumnRule, DeniedRule, TableRule
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.plan import SubQuery
from nl2sql_assets.project.split import TableQuery, TableScan
from nl2sql_assets.project.tables import TableId, folded
from nl2sql_assets.sources.http.checks import check_http, sends_a_tenants_value
from nl2sql_assets.sources.http.json_path import JsonPath
from nl2sql_assets.sources.http.source import HttpSource
from nl2sql_assets.sources.http.values import Problem
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.sources.records import as_objects
from nl2sql_assets.sources.scans import rule_of
from nl2sql_assets.streaming.batches import Batches

_DIALECT = Dialect(filters="equalities", computes=False)
# Few enough for a database to be asked for their keys.
_USUAL_ROWS = 1000
_SAMPLED_PAGES = 3


def tables_named(datasource: Datasource, names: Collection[str] | None) -> Iterator[tuple[list[str], Table]]:
    """With no `names`, all of them. No call is made."""
    for name, rule in (datasource.settings.tables or {}).items():
        if not isinstance(rule, DeniedRule) and (names is None or folded(name) in map(folded, names)):
            hidden = set(map(folded, rule.hide))
            columns = [
                _column(datasource, key, each) for key, each in rule.columns.items() if folded(key) not in hidden
            ]
            scan = TableScan(id=TableId((name,)), path=[name], hidden=rule.hide)
            table = Table(datasource.name, (name,), _DIALECT, tuple(columns), rows=_USUAL_ROWS, scan=scan)
            yield [name], with_entry(replace(table, reuse_seconds=rule.reuse_seconds or None), rule)


def faulty_entries(datasource: Datasource) -> Iterator[tuple[str, str]]:
    """Each with what is wrong."""
    for entry, rule in (datasource.settings.tables or {}).items():
        if isinstance(rule, DeniedRule):
            continue
        call = _call(datasource, rule, {})
        problems = [
            f"in {'.'.join(map(str, at))}, {each}" for at, each in check_http(call, datasource.tenant_parameters)
        ]
        for name, column in rule.columns.items():
            try:
                _path(name, column)
            except Problem as problem:
                problems.append(f"in columns.{name}.path, {problem}")
        is_exempt = not datasource.is_common or rule.shared or entry in datasource.own_entries
        if not (problems or is_exempt or sends_a_tenants_value(call, datasource.tenant_parameters)):
            problems.append(
                "tenants share this API, and each would see the same records here. Send a tenant's value, as in "
                'params: {org: "{{ tenant_id }}"}. If every tenant may see these records, write shared: true.'
            )
        yield from ((entry, problem) for problem in problems)


class ApiTableSource:
    def __init__(self, reading: Reading, query: TableQuery) -> None:
        self._reading, self._query = reading, query

    def columns(self) -> None:
        """A statement was bound when it was split."""

    def read(self, outlets: Outlets) -> Batches:
        datasource, query, [scan] = self._reading.datasource, self._query, self._query.scans
        rule = rule_of(datasource, scan)
        if not {*query.columns.values(), *query.equalities} <= rule.columns.keys():
            raise QueryError("Its columns have changed since the statement was sent. Ask again.")
        outlets.report.tables = [scan.id]
        # A template stands for each value, so that the value is never taken for one.
        sent = {f"nl2sql_{number}": pair for number, pair in enumerate(query.equalities.items())}
        params = {
            param: f"{{{{ parameters.{key} }}}}"
            for key, (name, _) in sent.items()
            if (param := rule.columns[name].param)
        }
        parameters = {**datasource.tenant_parameters, **{key: value for key, (_, value) in sent.items()}}
        call = _call(datasource, rule, params)
        if query.max_rows:
            call = call.model_copy(update={"max_rows": query.max_rows, "max_pages": _SAMPLED_PAGES})
        reading = replace(self._reading, query=call, parameters=parameters)
        paths = {output: _path(name, rule.columns[name]) for output, name in query.columns.items()}

        def to_batch(records: list[Any]) -> pa.RecordBatch:
            objects = as_objects(records)
            columns = {name: from_python(list(map(path.in_record, objects))) for name, path in paths.items()}
            return pa.record_batch(columns or {"nl2sql_1": pa.repeat(1, len(records))})

        yield to_batch([])
        yield from HttpSource(reading, to_batch).read(outlets)


def _call(datasource: Datasource, rule: TableRule, params: Mapping[str, str]) -> SubQuery:
    assert rule.http is not None
    http = rule.http.model_copy(update={"params": {**rule.http.params, **params}})
    pages = {"max_pages": rule.max_pages} if rule.max_pages else {}
    return SubQuery.model_construct(None, datasource=datasource.name, http=http, paginate=rule.paginate, **pages)


def _path(name: str, column: ColumnRule) -> JsonPath:
    return JsonPath("path", column.path or json.dumps(name))


def _column(datasource: Datasource, name: str, given: ColumnRule) -> Column:
    kind = parse_type(given.type or "text")
    kind = TIMESTAMPTZ if kind == TIMESTAMP and datasource.settings.stored_time_zone else kind
    column = stored_column(name, pa.field(name, kind))
    is_spelled_one_way = column.kind in ("text", "int", "bool", "date")
    return replace(column, enforced=type_name(kind), is_parameter=bool(given.param) and is_spelled_one_way)
