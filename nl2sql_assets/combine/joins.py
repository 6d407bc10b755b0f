"""`join` and `compare` as SQL, and `union`. Values that must first be converted are, exactly, on their way in."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from nl2sql_assets.columns.casts import cast_exact
from nl2sql_assets.columns.doubts import may_be_matched
from nl2sql_assets.columns.intake import empty_batch, from_arrow
from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.columns.origins import Origin
from nl2sql_assets.combine.inputs import Column, Input
from nl2sql_assets.combine.matching import Matching, Pair, with_booleans_alike
from nl2sql_assets.combine.sql.views import parquet_scan
from nl2sql_assets.errors import CombineError
from nl2sql_assets.project.plan import Compare, Join


class _Side:
    """The columns that one input brings to a join."""

    def __init__(self, source: Input, alias: str) -> None:
        self.source = source
        self.alias = alias
        self.keys: list[str] = []
        self._columns: list[Column] = []

    def bring(self, column: Column) -> str:
        """The SQL for its values."""
        self._columns.append(column)
        return f"{self.alias}.c{len(self._columns) - 1}"

    def table(self, folder: Path) -> str:
        """The SQL for a table of those columns, and of each row's `number`."""
        path, names = self.source.path, self.source.schema.names
        places = [names.index(column.name) for column in self._columns]
        if any(column.conversions for column in self._columns) or "file_row_number" in map(str.lower, names):
            path, places = self._converted(folder), list(range(len(self._columns)))
        columns = ", ".join(f"#{place + 1} AS c{number}" for number, place in enumerate(places))
        return f"(SELECT {columns}, file_row_number AS number FROM {parquet_scan(path)}) AS {self.alias}"

    def _converted(self, folder: Path) -> Path:
        path = Path(mkdtemp(dir=folder)) / "side.parquet"
        schema = pa.schema((f"c{number}", column.type) for number, column in enumerate(self._columns))
        with pq.ParquetWriter(path, schema, compression="lz4", write_statistics=False) as writer:
            for arrays in self.source.rows(self._columns):
                writer.write_batch(pa.record_batch(arrays, schema))
        return path


@dataclass
class Joined:
    """A join's result: in the left rows' order, and then the right rows that found no match."""

    left: _Side
    right: _Side
    how: str
    # Whether NULL keys match each other.
    nulls_match: bool = False
    # With no SQL, it is the left side's column of that name.
    columns: list[tuple[str | None, pa.Field]] = field(default_factory=list)
    condition: str = "true"
    # The sides whose keys must not repeat, each with a sentence that has {} for what was found.
    unique: list[tuple[_Side, str]] = field(default_factory=list)

    @property
    def schema(self) -> pa.Schema:
        return pa.schema(field for _, field in self.columns)

    def match(self, keys: Pair) -> None:
        for side, key in zip((self.left, self.right), keys, strict=True):
            # DuckDB cannot compare what has no type.
            side.keys.append(side.bring(key.cast(pa.bool_()) if key.type == pa.null() else key))

    def sql(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> str:
        """Raises if a key repeats that must not."""
        tables = {side: side.table(folder) for side in (self.left, self.right)}
        for side, reason in self.unique:
            self._refuse_repeated_keys(connection, side, tables[side], reason)
        equals = "IS NOT DISTINCT FROM" if self.nulls_match else "="
        on = " AND ".join(
            f"{ours} {equals} {theirs}" for ours, theirs in zip(self.left.keys, self.right.keys, strict=True)
        )
        order = "l.number" if self.how in ("semi", "anti") else "l.number NULLS LAST, r.number"
        selected = ", ".join(["l.number", *(f"{sql} AS c{at}" for at, (sql, _) in enumerate(self.columns) if sql)])
        joined = f"{tables[self.left]} {self.how.upper()} JOIN {tables[self.right]} ON {on}"
        return f"SELECT {selected} FROM {joined} WHERE {self.condition} ORDER BY {order}"

    def batches(self, relation: duckdb.DuckDBPyRelation, rows: int) -> Iterator[pa.RecordBatch]:
        """The left rows come in their own order, so their columns are read beside the result and never sorted."""
        schema = self.schema
        yield empty_batch(schema)
        unsorted = [self.left.source.column(field.name) for sql, field in self.columns if sql is None]
        with relation.to_arrow_reader(rows) as reader:
            for batch, lefts in _with_rows(reader, self.left.source, unsorted):
                selected, read = iter(batch.columns[1:]), iter(lefts)
                yield pa.record_batch(
                    [
                        cast_exact(from_arrow(next(selected)), field.type) if sql else next(read)
                        for sql, field in self.columns
                    ],
                    schema,
                )

    def _refuse_repeated_keys(
        self, connection: duckdb.DuckDBPyConnection, side: _Side, table: str, reason: str
    ) -> None:
        counted = "true" if self.nulls_match else " AND ".join(f"{key} IS NOT NULL" for key in side.keys)
        repeated = f"SELECT 1 FROM {table} WHERE {counted} GROUP BY {', '.join(side.keys)} HAVING count(*) > 1"
        [(count,)] = connection.execute(f"SELECT count(*) FROM ({repeated})").fetchall()
        if count:
            found = f"'{side.source.name}' has {count} duplicate key(s)"
            raise CombineError(f"{reason.format(found)} Add a key column, or remove the duplicates first.")


def _with_rows(
    batches: Iterable[pa.RecordBatch], source: Input, columns: Sequence[Column]
) -> Iterator[tuple[pa.RecordBatch, list[pa.Array]]]:
    """Each batch with the rows of `source` that its first column numbers. The numbers ascend, and NULLs come last."""
    reading = source.rows(columns)
    arrays, start, end = [pa.nulls(0, column.type) for column in columns], 0, 0
    for batch in batches:
        while batch.num_rows:
            first = batch[0][0].as_py() if columns else None
            while first is not None and first >= end:
                arrays = next(reading)
                start, end = end, end + len(arrays[0])
            count = batch.num_rows if first is None else pc.less(batch[0], end).true_count
            places = pc.subtract(batch[0][:count], start)
            yield batch[:count], [array.take(places) for array in arrays]
            batch = batch[count:]


def join(spec: Join, left: Input, right: Input, matching: Matching) -> Joined:
    joined = Joined(_Side(left, "l"), _Side(right, "r"), spec.how)
    keys = {ours: (left.column(ours), right.column(theirs)) for ours, theirs in spec.keys.items()}
    for pair in keys.values():
        joined.match(matching.join_keys(*pair))
    right_names = _right_names(spec, left, right, matching.warnings)
    for name in left.schema.names:
        if name in keys and spec.how in ("right", "full"):
            # Here the key column also shows keys that only the right side has.
            ours, theirs = matching.widened(with_booleans_alike(keys[name]))
            joined.columns.append(
                (f"coalesce({joined.left.bring(ours)}, {joined.right.bring(theirs)})", ours.field(name))
            )
        else:
            joined.columns.append((None, left.schema.field(name)))
    for name, renamed in right_names.items():
        joined.columns.append((joined.right.bring(right.column(name)), right.column(name).field(renamed)))
    for side, most in zip((joined.left, joined.right), (spec.cardinality or "m:m").split(":"), strict=True):
        if most == "1":
            joined.unique.append((side, f"validate is {spec.cardinality}, but {{}}."))
    return joined


def compare(spec: Compare, left: Input, right: Input, matching: Matching) -> Joined:
    joined = Joined(_Side(left, "l"), _Side(right, "r"), "full", nulls_match=True)
    joined.unique = [(side, "{}, so its rows cannot be paired.") for side in (joined.left, joined.right)]

    def brought(pair: Sequence[Column]) -> tuple[str, str]:
        return joined.left.bring(pair[0]), joined.right.bring(pair[1])

    for name, theirs in spec.keys.items():
        shown, compared = _paired(left.column(name), right.column(theirs), matching)
        joined.match(compared)
        joined.columns.append(("coalesce({}, {})".format(*brought(shown)), shown[0].field(name)))
    ours = [name for name in left.schema.names if name not in spec.keys]
    others = [name for name in right.schema.names if name not in spec.keys.values()]
    values, differences = [], ["false"]
    for name in dict.fromkeys([*ours, *others]):
        if name in ours and name in others:
            shown, compared = _paired(left.column(name), right.column(name), matching)
            sqls = brought(shown)
            differences.append("{} IS DISTINCT FROM {}".format(*(sqls if compared is shown else brought(compared))))
            values.append((name, shown[0], sqls))
            continue
        side = joined.left if name in ours else joined.right
        message = f"Only '{side.source.name}' has this column; it is NULL on the other side."
        matching.warnings.append(ColumnWarning("column_on_one_side", name, message))
        sql = side.bring(side.source.column(name))
        differences.append(f"{sql} IS NOT NULL")
        values.append((name, side.source.column(name), (sql, "NULL") if name in ours else ("NULL", sql)))

    taken = set(spec.keys)
    change = "CASE WHEN l.number IS NULL THEN 'added' WHEN r.number IS NULL THEN 'removed' ELSE 'changed' END"
    joined.columns.append((change, pa.field(_free_name("change", taken, matching.warnings), pa.string())))
    for name, column, sqls in values:
        for wanted, sql in zip((name, f"{name}_right"), sqls, strict=True):
            joined.columns.append((sql, column.field(_free_name(wanted, taken, matching.warnings))))
    joined.condition = " OR ".join(["l.number IS NULL", "r.number IS NULL", *(f"({each})" for each in differences)])
    return joined


def union(inputs: Sequence[Input], matching: Matching) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """One input after another, which takes no SQL. Columns go by name."""
    fields = []
    columns: list[dict[str, Column]] = [{} for _ in inputs]
    for name in dict.fromkeys(name for source in inputs for name in source.schema.names):
        having = [place for place, source in enumerate(inputs) if name in source.schema.names]
        widened = matching.widened([inputs[place].column(name) for place in having])
        fields.append(widened[0].field(name))
        for place, column in zip(having, widened, strict=True):
            columns[place][name] = column
    schema = pa.schema(fields)

    def batches() -> Iterator[pa.RecordBatch]:
        yield empty_batch(schema)
        for source, own in zip(inputs, columns, strict=True):
            for arrays in source.rows(list(own.values())):
                found, length = dict(zip(own, arrays, strict=True)), len(arrays[0])
                filled = [found[each.name] if each.name in found else pa.nulls(length, each.type) for each in schema]
                yield pa.record_batch(filled, schema)

    return schema, batches()


def _paired(left: Column, right: Column, matching: Matching) -> tuple[Pair, Pair]:
    """A column of both sides as the result shows it, and as it is compared."""
    left, right = with_booleans_alike([left, right])
    ours, theirs = matching.widened([left, right])
    shown = ours, theirs
    origins = {left.origin, right.origin}
    if left.type == right.type and not origins & {Origin.PADDED, Origin.UUID} and all(map(may_be_matched, origins)):
        return shown, shown
    return shown, matching.comparable(left, right)


def _right_names(spec: Join, left: Input, right: Input, warnings: list[ColumnWarning]) -> dict[str, str]:
    """The right columns that the result has, and their names there."""
    if spec.how in ("semi", "anti"):
        return {}
    kept = [name for name in right.schema.names if name not in spec.keys.values()]
    taken = {*left.schema.names, *kept}
    return {name: _free_name(f"{name}_right", taken, warnings) if name in left.schema.names else name for name in kept}


def _free_name(wanted: str, taken: set[str], warnings: list[ColumnWarning]) -> str:
    """Reserve `wanted`, or else the first free one of wanted_2, wanted_3 and so on."""
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    if name != wanted:
        warnings.append(ColumnWarning("renamed", name, f"The name '{wanted}' is taken, so this column is '{name}'."))
    taken.add(name)
    return name
