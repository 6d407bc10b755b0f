"""Statements over real sources, at each level of pushdown, and what DuckDB gives over the whole tables.

It calls the planner, the readers and the combine in this process, and keeps what each sub-query gave.
"""

import re
import shutil
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache
from types import SimpleNamespace

import pyarrow.parquet as pq
from pytest import approx

from nl2sql_assets.combine import graph
from nl2sql_assets.combine.job import Settings, Step
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.errors import CombineError
from nl2sql_assets.planner.split import Splitting
from nl2sql_assets.project.loading import plan_from_mapping, table_paths
from nl2sql_assets.project.plan import ANSWER, CombineNode
from nl2sql_assets.runtime.inputs import read_inputs
from nl2sql_assets.runtime.statements import TableFinder
from nl2sql_assets.sources.choice import source_for
from nl2sql_assets.sources.protocol import Asked, Outlets, Reading
from nl2sql_assets.streaming.batches import SourceReport
from tests.support.combining import Result

LEVELS = (0, 1, 2, 3)
_ANY_STATEMENT = plan_from_mapping({"sql": "SELECT 1"})


class Statements:
    def __init__(self, folder, parameters=()):
        """The folder holds a project with the tenant acme."""
        self.folder = folder
        self.workspace = open_workspace(folder)
        self.caller = self.workspace.project.caller("acme")
        self.settings = Settings({"tenant_id": "acme", **dict(parameters)}, self.caller.time_zone or "UTC")
        self.table = cache(self._table)
        self.refusals = 0
        self._artifacts, self._bound = {}, None

    def split(self, sql, level, estimate=None):
        """`estimate` gives each table another count of rows, which may change only the time."""
        statement = self._splitting(sql, estimate)
        if self._bound != sql:
            statement.bind()
            self._bound = sql
        return statement.split(level, datetime.now(UTC))

    def _splitting(self, sql, estimate):
        tables = {path: self.table(path) for path in table_paths(sql, is_saved=False)}
        if estimate:
            tables = {path: replace(table, rows=estimate(path)) for path, table in tables.items()}
        return Splitting(sql, tables, self.settings)

    def answer(self, pieces):
        return self._combined(pieces.sql, self._read(pieces))

    def rows_read(self, pieces):
        return sum(artifact.row_count for artifact in self._read(pieces).values())

    def expected(self, sql):
        """The statement itself as a combine, with only its tables' names changed."""
        artifacts = {}
        for path in dict.fromkeys(table_paths(sql, is_saved=False)):
            [artifacts["_".join(path)]] = self._read(self._whole(path)).values()
            sql = re.sub(rf"\b{re.escape('.'.join(path))}\b", "_".join(path), sql)
        return self._combined(sql, artifacts)

    @cache  # noqa: B019
    def _whole(self, path):
        return self.split(f"FROM {'.'.join(path)}", 0)

    def _table(self, path):
        plan = plan_from_mapping({"sql": f"FROM {'.'.join(path)}"})
        return TableFinder(self.workspace, plan, self.caller, Asked(None, self.settings, datetime.now(UTC))).find(
            [path]
        )[path]

    def _read(self, pieces):
        plan, read = pieces.laid_over(_ANY_STATEMENT), {}
        for node_id in plan.sub_query_order():
            query = plan.sub_queries[node_id]
            givers = [(source.column, read[source.node_id].artifact.uri) for source in query.input_columns().values()]
            key = (query.datasource, query.sql, *query.types.items(), *givers)
            if key not in self._artifacts:
                inputs = read_inputs(self.workspace.artifacts.files, plan, node_id, read)
                self._artifacts[key] = self._stored(query, inputs)
            read[node_id] = SimpleNamespace(artifact=self._artifacts[key])
        return {node_id: each.artifact for node_id, each in read.items()}

    def _stored(self, query, inputs):
        reading = Reading(
            node_id="q",
            query=query,
            datasource=self.workspace.project.datasource(self.caller, query.datasource),
            tenant_id="acme",
            request_id="r",
            parameters=self.settings.parameters,
            batch_size=10_000,
            scratch=self.workspace.scratch,
            inputs=inputs,
        )
        batches = source_for(reading).read(Outlets(SourceReport(), None, None, None, self.workspace))
        metadata = {"tenant_id": "acme", "request_id": "r", "sub_query_id": f"q{len(self._artifacts)}"}
        with self.workspace.artifacts.writer.stage(batches, metadata, query.types) as staged:
            return self.workspace.artifacts.writer.commit(staged)

    def _combined(self, sql, artifacts):
        local_path, folder = self.workspace.artifacts.files.results.local_path, self.folder / "combine"
        files = {name: self.folder / local_path(ref.uri) for name, ref in artifacts.items()}
        folder.mkdir()
        try:
            combined = graph.run([Step(ANSWER, CombineNode(sql=sql), list(files))], self.settings, files, folder)
            with pq.ParquetFile(combined.results[ANSWER]) as file:
                return Result(file.read(), [])
        finally:
            shutil.rmtree(folder)

    def difference(self, sql, estimate=None):
        """None if each level gives the expected answer, or if the statement is refused as that is."""
        try:
            expected, tried = self.expected(sql), []
        except CombineError as refusal:
            with suppress(CombineError):
                self.split(sql, LEVELS[-1], estimate)
                return f"{sql}\nOnly over whole tables: {refusal}"
            self.refusals += 1
            return None
        for level in LEVELS:
            pieces = self.split(sql, level, estimate)
            if (pieces.sql, pieces.sub_queries) in tried:
                continue
            tried.append((pieces.sql, pieces.sub_queries))
            got = self.answer(pieces)
            if not is_same(got, expected, in_order=bool(re.search(r"ORDER BY [^()]*$", sql))):
                shown = (f"{each.table.column_names} {each.types} {each.rows}" for each in (got, expected))
                return "\n".join([f"level {level}: {sql}", pieces.encoded(), *shown])
        return None


def is_same(got, expected, *, in_order):
    """A float may differ in its last digits."""

    def rounded(row):
        return repr([f"{each + 0:.6g}" if isinstance(each, float) else each for each in row])

    ours, theirs = (each.rows if in_order else sorted(each.rows, key=rounded) for each in (got, expected))
    near = [tuple(approx(each, rel=1e-9) if isinstance(each, float) else each for each in row) for row in theirs]
    return (got.table.column_names, got.types, ours) == (expected.table.column_names, expected.types, near)
