"""The cells of a text file or a sheet as a typed Parquet file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from nl2sql_assets.columns.intake import empty_batch
from nl2sql_assets.columns.names import ColumnWarning, unique_names
from nl2sql_assets.combine.node_files import write_rows
from nl2sql_assets.project.tables import folded
from nl2sql_assets.sources.files.cells import Cells
from nl2sql_assets.sources.files.choice import RowChoice
from nl2sql_assets.sources.files.job import Loading, Table
from nl2sql_assets.sources.files.summary_rows import SummaryRows, without_rows
from nl2sql_assets.sources.files.text_types import TextColumn

_UNNAMED = "It has values, but no name in the header. Check that row."
_NO_TOTAL = "A row is called a total, but its numbers are not the sums of the rows above. It is read as data."


def stored(batches: Iterable[pa.RecordBatch], folder: Path, types: Mapping[str, str] | None = None) -> Table:
    path, warnings = write_rows(batches, folder, types)
    return Table(path, pq.read_schema(path), warnings)


def typed_table(cells: Cells, loading: Loading, folder: Path, choice: RowChoice) -> Table:
    """One pass finds how each column is spelt, and a last one converts it."""
    given_names = cells.header.names
    columns = [
        TextColumn(loading.options, are_number_cells=place in cells.number_columns, is_in_sheet=cells.is_sheet)
        for place in range(len(given_names))
    ]

    def batches() -> Iterator[pa.RecordBatch]:
        return choice.of_batches(cells.batches(), given_names)

    own = range(len(columns) - cells.added)
    left_out, of_file = _see_rows(lambda: (batch.select(own) for batch in batches()), columns[: len(own)])
    for column in columns[len(own) :]:
        # They get their types later.
        column.see(pa.array(["text"]))
    kept = [place for place, name in enumerate(given_names) if name or columns[place].has_values]
    names, warnings = unique_names([given_names[place] or f"column{place + 1}" for place in kept])
    has_commas = cells.suggests_decimal_comma or any(
        each.is_numbers and each.numbers.has_decimal_comma for each in columns
    )
    for place, name in zip(kept, names, strict=True):
        column, keeps_its_text = columns[place], loading.types.get(folded(name)) == "text"
        if (
            keeps_its_text
            or place not in cells.text_columns
            or loading.options.decimal
            or not column.settle_as_spelled()
        ):
            column.settle(suggests_decimal_comma=has_commas, keeps_its_text=keeps_its_text)
        warnings += [] if given_names[place] else [ColumnWarning("file_doubt", name, _UNNAMED)]
        warnings += column.warnings(name)
    schema = pa.schema(columns[place].field(name) for place, name in zip(kept, names, strict=True))

    def converted() -> Iterator[pa.RecordBatch]:
        yield empty_batch(schema)
        start = 0
        for batch in batches():
            rows = without_rows(batch, start, left_out)
            yield pa.record_batch([columns[place].convert(rows[place]) for place in kept], schema)
            start += batch.num_rows

    table = stored(converted(), folder)
    doubts_of_file = [ColumnWarning("title_row", None, cells.header.warning)] if cells.header.warning else []
    doubts_of_file += [ColumnWarning("file_doubt", None, doubt) for doubt in of_file]
    return Table(table.path, table.schema, [*doubts_of_file, *warnings, *table.warnings], left_out)


def _see_rows(
    batches: Callable[[], Iterator[pa.RecordBatch]], columns: list[TextColumn]
) -> tuple[list[int], list[str]]:
    """Shows the columns their values. Returns the numbers of the rows that are no data, and warnings about those."""
    summary = SummaryRows(columns)
    for batch in batches():
        for column, texts in zip(columns, summary.set_aside(batch).columns, strict=True):
            column.see(texts)
    totals = summary.totals(batches())
    notes = summary.notes(totals)
    left_out = {*totals, *notes}
    data = [aside for number, aside in summary.asides.items() if number not in left_out]
    for place, column in enumerate(columns):
        column.see(pa.array([aside.cells[place] for aside in data], pa.string()))
    warnings = [f"Rows that are totals of other rows are left out ({len(totals)})."] if totals else []
    warnings += [f"Notes at its end are left out ({len(notes)})."] if notes else []
    warnings += [_NO_TOTAL] if any(aside.is_called_total for aside in data) else []
    return sorted(left_out), warnings
