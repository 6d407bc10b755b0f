"""Finding how a value is spelled in the caller's rows."""

from collections import Counter
from contextlib import closing

from nl2sql_assets.catalog.models import Values
from nl2sql_assets.errors import PlanError, nearest
from nl2sql_assets.planner.writing import sample_query
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.runtime.samples import MOST_VALUES, Sampler, nearest_values
from nl2sql_assets.runtime.statements import table_named
from nl2sql_assets.storage.workspace import Workspace

_MOST_ROWS = 100_000


def values_of(workspace: Workspace, caller: Caller, name: str, like: str) -> Values:
    """With no `like`, the most frequent."""
    *path, column_name = name.split(".")
    if not 0 < len(path) < 4 or not all(path):
        raise PlanError("Name the column as datasource.table.column.")
    table = table_named(workspace, caller, path)
    column = table.column(column_name)
    if column is None:
        raise PlanError(f"{table} has no column '{column_name}'. {nearest(column_name, table.schema.names)}")
    if column.labels and column.is_sampled:
        texts, is_whole = list(column.labels), True
    elif query := sample_query(table, [column], _MOST_ROWS):
        counts, reading = Counter[str](), Sampler(workspace, caller).rows(query)
        with closing(reading):
            for batch in reading:
                counts.update(batch[column.name])
        texts, is_whole = [text for text, _ in counts.most_common()], reading.is_whole
    else:
        raise PlanError(f"The values of {name} are not listed, as it is no text or is not sampled. Ask in a statement.")
    return Values(values=nearest_values(like, texts) if like.strip() else texts[:MOST_VALUES], complete=is_whole)
