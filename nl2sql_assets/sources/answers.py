"""Earlier answers as tables. Their rows come from the store, and no source is asked again."""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.combine.sql.views import distinct_in_any_case
from nl2sql_assets.databases.dialect import READ_AS_IT_IS
from nl2sql_assets.errors import PlanError, QueryError, ResultNotFound
from nl2sql_assets.planner.tables import Table, stored_column
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.plan import upstream_nodes
from nl2sql_assets.project.split import RESULTS, TableQuery, TableScan
from nl2sql_assets.project.tables import TableId
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.storage.artifacts.models import Manifest, ResultSummary, TableRead
from nl2sql_assets.storage.withholding import CallersWorkspace, Rules
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.streaming.batches import Batches


def tables_named(workspace: Workspace, caller: Caller, names: Collection[str]) -> Iterator[tuple[list[str], Table]]:
    """A name is a request's id, perhaps with `/node`. Whatever the caller may not read is simply not there."""
    reader = (CallersWorkspace(workspace, caller) if caller.untrusted else workspace).reader(caller.tenant_id)
    for name in names:
        with suppress(ResultNotFound):
            manifest = reader.manifest(name.partition("/")[0])
            result = _result(manifest, name)
            if result.truncated:
                raise PlanError(
                    f'{RESULTS}."{name}" is truncated, so what is made of it would be wrong. Ask its sources.'
                )
            with reader.opened(manifest.request_id, result.node_id) as file:
                fields = zip(distinct_in_any_case(file.schema.names), file.schema, strict=True)
            columns = tuple(replace(stored_column(alias, field), written=field.name) for alias, field in fields)
            scan = TableScan(id=TableId((name,)), path=[manifest.request_id, result.node_id])
            yield [name], Table(RESULTS, (name,), READ_AS_IT_IS, columns, rows=max(result.row_count, 1), scan=scan)


def tables_behind(workspace: Workspace, caller: Caller, query: TableQuery) -> list[TableRead]:
    """Those that went into the answer, so that a follow-up is withheld when that is."""
    request_id, node_id = query.scans[0].path
    manifest = workspace.reader(caller.tenant_id).manifest(request_id)
    nodes, behind = upstream_nodes(node_id, manifest.inputs), []
    for each in (each for each in manifest.sub_queries if each.sub_query_id in nodes):
        for read in each.tables:
            name = read.datasource or each.datasource
            # Whoever reads a user's answer with no role has rules of their own.
            is_own = manifest.user_id in (None, caller.user_id)
            rules = read.rules if is_own else Rules(workspace.project, caller, name).digest(read.table, read.by_rule)
            behind.append(read.model_copy(update={"datasource": name, "rules": rules}))
    return behind


class AnswerSource:
    def __init__(self, reading: Reading, query: TableQuery) -> None:
        self._tenant_id, self._query = reading.tenant_id, query

    def columns(self) -> None:
        """A statement was bound when it was split."""

    def read(self, outlets: Outlets) -> Batches:
        reader, wanted = outlets.workspace.reader(self._tenant_id), self._query.columns
        request_id, node_id = self._query.scans[0].path
        try:
            manifest = reader.manifest(request_id)
            nodes = upstream_nodes(node_id, manifest.inputs)
            doubts = [each for each in manifest.warnings if each.node_id in nodes]
            outlets.report.warnings += [ColumnWarning(each.code, each.column, each.message) for each in doubts]
            with reader.opened(request_id, node_id) as file:
                wanted = wanted or {"nl2sql_1": file.schema.names[0]}
                schema = pa.schema(file.schema.field(stored).with_name(name) for name, stored in wanted.items())
                yield empty_batch(schema)
                for batch in file.batches(columns=list(wanted.values())):
                    yield pa.record_batch([batch[stored] for stored in wanted.values()], schema)
        except ResultNotFound:
            raise QueryError("It has been purged since the statement was sent. Ask its sources.") from None


def _result(manifest: Manifest, name: str) -> ResultSummary:
    node_id = name.partition("/")[2]
    named = [each for each in manifest.results if node_id in ("", each.node_id)]
    if len(named) != 1:
        choices = " or ".join(f'{RESULTS}."{manifest.request_id}/{each.node_id}"' for each in manifest.results[:10])
        raise PlanError(f'{RESULTS}."{name}" names no single result. Write {choices}.')
    return named[0]
