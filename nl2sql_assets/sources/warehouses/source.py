"""A statement's sub-query on a warehouse."""

from datetime import date
from uuid import UUID

import pyarrow as pa
import pyarrow.compute as pc

from nl2sql_assets.columns.key_casts import cast_keys, usual_uuids
from nl2sql_assets.columns.keys import Keys
from nl2sql_assets.columns.names import parse_type
from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.connections import datasource_url, parser_dialect
from nl2sql_assets.databases.dialect import DATE_PARAMETER
from nl2sql_assets.errors import QueryError, SourceError, TooManyKeys
from nl2sql_assets.project.split import TableQuery, TableScan, with_tables
from nl2sql_assets.sources.protocol import Outlets, Reading
from nl2sql_assets.sources.scans import rule_of
from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from nl2sql_assets.sources.timeout import within_timeout
from nl2sql_assets.sources.warehouses.row_filters import RowFilters
from nl2sql_assets.sql.statement import shared_statement
from nl2sql_assets.streaming.batches import Batches, capped

# Trino takes a million characters of SQL.
_MOST_KEY_CHARACTERS = 300_000


class WarehouseSource:
    def __init__(self, reading: Reading, query: TableQuery) -> None:
        self._reading, self._query, self._datasource = reading, query, reading.datasource

    def columns(self) -> None:
        """A statement was bound when it was split."""

    def read(self, outlets: Outlets) -> Batches:
        reading, query, report = self._reading, self._query, outlets.report
        scheme = datasource_url(self._datasource).get_backend_name()
        values: dict[str, object] = {name: self._sought(keys) for name, keys in reading.inputs.items()}
        for name in shared_statement(query.sql or "", parser_dialect(scheme)).parameter_names:
            if name.startswith(DATE_PARAMETER):
                values[name] = date.fromisoformat(name.removeprefix(DATE_PARAMETER))
        filters = RowFilters(self._datasource, [".".join(scan.path) for scan in query.scans])
        with within_timeout(self._datasource):
            try:
                sql = with_tables(str(query.marked_sql), [self._visible(scan, filters) for scan in query.scans])
                report.tables = [scan.id for scan in query.scans]
                report.tables_of_rules = [filters.rules.id_of(table) for table in filters.read_by_rules]
                adapter = SqlAlchemyAdapter(self._datasource, reading.cap, report)
                batches = adapter.execute_batches(sql, values | filters.values.bound, reading.batch_size)
                yield from capped(batches, reading.cap, report)
            except QueryError as error:
                # It speaks of SQL that we wrote, or that the operator did.
                raise SourceError(str(error)) from None

    def _visible(self, scan: TableScan, filters: RowFilters) -> str:
        if rule_of(self._datasource, scan).where is None:
            return filters.dialect.quoted(*scan.path)
        tables = filters.rules.by_name.exactly(".".join(scan.path))
        if len(tables) != 1:
            raise SourceError(f"The table '{scan.path[-1]}' is gone. Ask again.")
        return filters.visible(tables[0])

    def _sought(self, keys: Keys) -> list[object]:
        if self._query.key_type == "uuid":
            return list(map(UUID, usual_uuids(keys.plain()).drop_null().to_pylist()))
        kind = parse_type(str(self._query.key_type))
        values = cast_keys(keys, pa.field("key", kind)).values
        if len(values) and pc.sum(pc.binary_length(as_text(values))).as_py() > _MOST_KEY_CHARACTERS:
            raise TooManyKeys
        return list(values.to_pylist())
