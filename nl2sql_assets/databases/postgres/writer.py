"""Sinks on PostgreSQL, written with COPY.

Settings, locks and temporary tables all end with their transaction, so a pooler may hand the session to anyone.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache

import psycopg2
import psycopg2.extras
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import sqlalchemy as sa
from psycopg2 import errorcodes
from sqlalchemy.dialects import postgresql

from nl2sql_assets.columns.spelling import as_text
from nl2sql_assets.databases.column_type import ColumnType, Unwritable, family_of, misfit
from nl2sql_assets.databases.postgres import layout_queries
from nl2sql_assets.databases.postgres.backend import open_connection
from nl2sql_assets.databases.postgres.cancelling import canceller
from nl2sql_assets.databases.postgres.declarations import MAX_NAME_BYTES, column_type, unrounded
from nl2sql_assets.databases.postgres.session import choose_encoding, own_settings
from nl2sql_assets.databases.writer import VALUE, Failure, Layout, TableName, TableWriter, Upsert, digest, spoken
from nl2sql_assets.project.type_names import MAX_DIGITS

_NEW = {"integer": "bigint", "decimal": "numeric", "float": "double precision", "bytes": "bytea", "bool": "boolean"}
_STAGED = TableName("pg_temp", "nl2sql_staged")
# Below this, making a temporary table costs more than COPY saves.
_BYTES_WORTH_STAGING = 64 << 10
_MAX_MILLISECONDS = 2**31 - 1


class PostgresWriter(TableWriter):
    driver_error = psycopg2.Error
    dialect = postgresql.dialect(paramstyle="named")

    def connect(self, url: sa.URL) -> psycopg2.extensions.connection:
        return open_connection(url)

    def prepare(self, url: sa.URL) -> None:
        self.connection.autocommit = True
        self.interrupt = canceller(self.connection)
        choose_encoding(self.connection, self.datasource)
        self._settings = {"extra_float_digits": 3, **own_settings(self.datasource)}
        if (timeout := self.datasource.settings.timeout_seconds) is not None:
            self._settings["statement_timeout"] = min(max(round(timeout * 1000), 1), _MAX_MILLISECONDS)

    def begin(self) -> None:
        # At a stricter level, a layout read after waiting for the lock would be the one from before.
        statements = ["BEGIN ISOLATION LEVEL READ COMMITTED"]
        statements += [f"SELECT set_config({VALUE}, ({VALUE})::text, true)"] * len(self._settings)
        self.run(";".join(statements), [part for setting in self._settings.items() for part in setting])

    def holds_name(self, name: str) -> bool:
        # A longer name would be cut, and might then be another's.
        return super().holds_name(name) and len(name.encode(errors="replace")) <= MAX_NAME_BYTES

    def layout(self, table: TableName) -> Layout:
        quoted = [self.quote(table)]
        with self.transaction():
            described = self.run(layout_queries.COLUMNS, quoted)
            if not described:
                return Layout()
            indexes = self.run(layout_queries.UNIQUE_KEYS, quoted)
            ((row_security, needs_identity),) = self.run(layout_queries.TRAITS, quoted)
        layout = Layout(row_security=row_security, needs_identity=needs_identity)
        for name, declaration, comparison in described:
            layout.columns[name] = column_type(declaration)
            if comparison:
                layout.loose[name] = comparison
        for names, comparisons in indexes:
            layout.unique_keys.append(frozenset(names))
            layout.loose.update({name: how for name, how in zip(names, comparisons, strict=True) if how})
        return layout

    def identify_rows(self, table: TableName) -> None:
        # Not a primary key: that would refuse the NULLs of other sinks that share the table.
        self.run(f"ALTER TABLE {self.quote(table)} REPLICA IDENTITY FULL")

    def type_for(self, kind: pa.DataType, key_columns: int) -> ColumnType:
        if pa.types.is_decimal(kind) and kind.precision < MAX_DIGITS:
            return column_type(f"numeric({kind.precision},{kind.scale})")
        return column_type(_NEW.get(family_of(kind), family_of(kind)))

    def wider(self, column: ColumnType, values: pa.Array) -> list[ColumnType]:
        if column.family == "integer":
            return [column_type("bigint"), column_type("numeric")]
        return [column_type("numeric")]

    def widen(self, table: TableName, name: str, column: ColumnType) -> None:
        # By way of text, because the cast from a float keeps only 15 digits.
        quoted, declaration = self.quote(name), column.declaration
        self.run(
            f"ALTER TABLE {self.quote(table)} ALTER {quoted} TYPE {declaration} USING {quoted}::text::{declaration}"
        )

    @contextmanager
    def changing(self, table: TableName) -> Iterator[None]:
        with self.transaction():
            self.run(f"SELECT pg_advisory_xact_lock({digest(table.name)})")
            yield

    def exactly(self, column: sa.ColumnClause[str], layout: Layout) -> sa.ColumnElement[str]:
        return _as_bytes(column) if column.name in layout.loose else column

    def delete(self, table: TableName, matching: Mapping[str, str], layout: Layout) -> None:
        super().delete(table, matching, layout)
        if not layout.row_security:
            return
        target = table.with_columns(matching)
        conditions, values = self.rows_with(target, matching, layout)
        if self.run(sa.select(sa.exists().where(*conditions)), values) == [(True,)]:
            raise Unwritable(
                "row-level security keeps an earlier attempt's rows from being deleted. Add a DELETE policy."
            )

    def append(self, table: TableName, rows: pa.RecordBatch, layout: Layout) -> None:
        self._check_rounding(rows, layout)
        if layout.row_security:
            # COPY is refused there.
            self._insert(table, rows, None)
        else:
            self._copy(table, rows)

    def upsert(self, upsert: Upsert, rows: pa.RecordBatch, layout: Layout) -> None:
        self._check_rounding(rows, layout)
        # In key order, so that two runs lock the rows that they share in the same order.
        key = rows.select(upsert.key).rename_columns([str(place) for place in range(len(upsert.key))])
        order = pc.sort_indices(key, [(name, "ascending") for name in key.schema.names])
        written = self._insert(upsert.table, rows.take(order), upsert)
        if upsert.loose and written < len(rows):
            raise layout.collision(upsert.loose)

    def failure(self, error: psycopg2.Error) -> Failure:
        code = error.pgcode
        if code is None or self.connection.closed:
            return Failure("the connection was lost", lost_connection=True)
        reason = f"error {code}"
        with suppress(KeyError):
            reason = f"{spoken(errorcodes.lookup(code))}, {reason}"
        for what, name in (("column", error.diag.column_name), ("constraint", error.diag.constraint_name)):
            if name:
                reason += f", {what} '{name}'"
        duplicate = code == errorcodes.CARDINALITY_VIOLATION
        return Failure(reason, deadlock=code == errorcodes.DEADLOCK_DETECTED, duplicate=duplicate)

    def _check_rounding(self, rows: pa.RecordBatch, layout: Layout) -> None:
        """Only the server knows all the spellings of an interval, so it is asked."""
        for name in rows.schema.names:
            declaration = layout.columns[name].declaration
            if whole := unrounded(declaration):
                ((row,),) = self.run(
                    f"SELECT min(place) - 1 FROM unnest({VALUE}::text[]) WITH ORDINALITY AS given (text, place) "
                    f"WHERE text::{declaration} <> text::{whole}",
                    [rows[name].to_pylist()],
                )
                if row is not None:
                    raise misfit(name, row, declaration, "Change its type in the table")

    def _insert(self, table: TableName, rows: pa.RecordBatch, upsert: Upsert | None) -> int:
        """Returns how many rows were written."""
        names = tuple(rows.schema.names)
        if rows.nbytes < _BYTES_WORTH_STAGING:
            texts = [values.cast(pa.string()).to_pylist() for values in _bytes_as_text(rows).columns]
            statement = self.with_placeholders(_insert_statement(table, names, upsert, f"VALUES {VALUE}"))
            psycopg2.extras.execute_values(self.cursor, statement, zip(*texts, strict=True), page_size=len(rows))
        else:
            staged = self.quote(_STAGED)
            no_rows = self.sql(table.with_columns(names).select().where(sa.false()))
            self.run(f"DROP TABLE IF EXISTS {staged}; CREATE TEMP TABLE {staged} ON COMMIT DROP AS {no_rows}")
            self._copy(_STAGED, rows)
            self.run(_insert_statement(table, names, upsert, f"SELECT * FROM {staged}"))
        return int(self.cursor.rowcount)

    def _copy(self, table: TableName, rows: pa.RecordBatch) -> None:
        csv = pa.BufferOutputStream()
        pyarrow.csv.write_csv(_bytes_as_text(rows), csv, pyarrow.csv.WriteOptions(include_header=False))
        content = csv.getvalue()
        if self.connection.encoding != "UTF8":
            content = content.to_pybytes().decode().encode(psycopg2.extensions.encodings[self.connection.encoding])
        names = ", ".join(map(self.quote, rows.schema.names))
        statement = f"COPY {self.quote(table)} ({names}) FROM STDIN (FORMAT csv)"
        self.cursor.copy_expert(statement, pa.BufferReader(content), 1 << 18)


@lru_cache(maxsize=64)
def _insert_statement(table: TableName, names: tuple[str, ...], upsert: Upsert | None, source: str) -> str:
    existing = TableName(None, "existing").with_columns(names)
    insert = postgresql.insert(existing).from_select(names, sa.text(source).columns())
    if upsert and upsert.key_only and not upsert.loose:
        # Needs no right to update.
        insert = insert.on_conflict_do_nothing(index_elements=existing.c[*upsert.key])
    elif upsert:
        same_key = [_as_bytes(existing.c[name]) == _as_bytes(insert.excluded[name]) for name in upsert.loose]
        insert = insert.on_conflict_do_update(
            index_elements=existing.c[*upsert.key],
            set_={name: insert.excluded[name] for name in upsert.updated},
            where=sa.and_(sa.true(), *same_key),
        )
    # SQLAlchemy cannot give an INSERT's table an alias, which one that is called "excluded" needs.
    return PostgresWriter.sql(insert).replace('"existing"', f"{PostgresWriter.quote(table)} AS existing", 1)


def _as_bytes(column: sa.ColumnElement[str]) -> sa.ColumnElement[str]:
    return sa.cast(column, sa.Text).collate("C")


def _bytes_as_text(rows: pa.RecordBatch) -> pa.RecordBatch:
    columns = [as_text(values) if values.type == pa.binary() else values for values in rows.columns]
    return pa.RecordBatch.from_arrays(columns, rows.schema.names)
