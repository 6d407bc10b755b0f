"""The entry of `tables` for a statement's table, at the time that it is read."""

from nl2sql_assets.errors import QueryError
from nl2sql_assets.project.config import TableRule
from nl2sql_assets.project.datasource import Datasource
from nl2sql_assets.project.split import TableScan
from nl2sql_assets.project.tables import Entries


def rule_of(datasource: Datasource, scan: TableScan) -> TableRule:
    """The config may have changed since the statement was split, and here no guard would notice."""
    if datasource.settings.tables is None:
        return TableRule()
    entry = Entries(datasource.settings.tables).entry_for(scan.id)
    if entry is None or not set(datasource.settings.tables[entry].hide) <= set(scan.hidden):
        raise QueryError("What may be seen of it has changed since the statement was sent. Ask again.")
    return datasource.settings.tables[entry]
