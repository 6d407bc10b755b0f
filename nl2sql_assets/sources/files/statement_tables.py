"""A folder's files as a statement sees them."""

from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

from nl2sql_assets.combine.job import Settings
from nl2sql_assets.combine.sql.views import distinct_in_any_case
from nl2sql_assets.errors import ConfigError, ConnectionLost, LimitExceeded, SourceError
from nl2sql_assets.planner.tables import FILES, Table, roughly, stored_column, with_entry
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.sources.files.session import Session, session_for
from nl2sql_assets.sources.files.tables import Place, Tables
from nl2sql_assets.sources.protocol import Asked
from nl2sql_assets.streaming.stopping import raise_if_stopped

_ROW_BYTES = 50
# A file is read whole, so a larger one is not sampled.
_MOST_SAMPLED_BYTES = 16 << 20


def tables_named(
    datasource: Datasource, names: Collection[str] | None, asked: Asked, scratch: Path
) -> Iterator[tuple[list[str], Table]]:
    """With no `names`, all that the tenant may see, without their columns."""
    with session_for(datasource, asked.settings, scratch, "statement") as session:
        tables = Tables(session)
        for name in tables.names() if names is None else filter(tables.has, names):
            known = Table(datasource.name, (name,), FILES, ())
            yield [name], known if names is None else _table(session, tables, tables.find(name, asked.sql, asked.now))


def visible_files(datasource: Datasource, settings: Settings, scratch: Path) -> Iterator[Table]:
    """One that cannot be read has no columns, and the reason as its description."""
    with session_for(datasource, settings, scratch, "catalog") as session:
        tables = Tables(session)
        for name in tables.names():
            try:
                yield _table(session, tables, tables.find(name))
            except ConnectionLost:
                raise
            except (SourceError, ConfigError, LimitExceeded) as error:
                raise_if_stopped()
                is_fit = error.for_tenant or isinstance(error, LimitExceeded)
                reason = (
                    str(error) if is_fit else "It cannot be read. The operator finds the cause with `check --connect`."
                )
                yield Table(datasource.name, (name,), FILES, (), description=reason)


def _table(session: Session, tables: Tables, place: Place) -> Table:
    fields, warnings = tables.describe(place)
    if place.files[0].suffix == ".parquet" and not place.partitions:
        # As a sub-query stores them.
        fields = session.columns("FROM t", {"t": fields}) or fields
    notes = {each.column: each.message for each in warnings}
    columns = map(stored_column, distinct_in_any_case(fields.names), fields)
    table = Table(
        session.datasource.name,
        (place.name,),
        FILES,
        tuple(replace(column, description=notes.get(column.name)) for column in columns),
        rows=roughly(sum(file.size for file in place.files) / _ROW_BYTES),
        # Sampling a sub-folder would open the files that a filter skips.
        is_quickly_sampled=not place.partitions and place.file.size <= _MOST_SAMPLED_BYTES,
    )
    return with_entry(table, tables.rule(place))
