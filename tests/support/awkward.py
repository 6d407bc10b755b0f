"""Tables whose values each source compares, sorts or adds in a way of its own, and seeded statements over them."""

import random
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tests.support.projects import write_project

_TEXTS = [
    "ox",
    "OX",
    "ox ",
    " ox",
    "elk",
    "Bee",
    "ant",
    "é",
    "e",
    "É",
    "ß",
    "ss",
    "",
    "c\\d",
    "c%",
    "a_b",
    "it's",
    "😀",
]
_MOMENTS = ["2024-02-29 00:00:00", "2024-10-27 00:30:00", "2024-10-27 01:30:00", "2024-12-31 23:30:00"]
_MOMENTS += ["2025-01-01 00:00:00", "2025-01-01 00:00:00.500000"]
# Each column's kind and values, and its type in PostgreSQL, MySQL, SQLite and Parquet.
_COLUMNS = {
    "n": ("int", [-7, 0, 1, 2, 3, 4, 7], "int", "int", "INTEGER", pa.int64()),
    "big": ("int", [1, 2, 2**40, -(2**40)], "bigint", "bigint", "BIGINT", pa.int64()),
    "d": ("decimal", ["0.00", "0.01", "0.10", "-1.25", "2.00", "19.99"], *["DECIMAL(8,2)"] * 3, pa.decimal128(8, 2)),
    "f": ("float", [0.1, 0.25, -1.5, 2.0, 1e6], "float8", "double", "REAL", pa.float64()),
    "r": ("float", [0.1, 0.5, 2.0], "real", "float", "REAL", pa.float32()),
    "s": ("text", _TEXTS, 'text COLLATE "und-x-icu"', "varchar(20)", "TEXT COLLATE NOCASE", pa.string()),
    "v": ("text", _TEXTS, "varchar(20)", "varchar(20) COLLATE utf8mb4_bin", "TEXT COLLATE RTRIM", pa.string()),
    "c": ("text", ["ox", "OX", "elk", ""], "char(4)", "char(4)", "TEXT", pa.string()),
    "e": ("text", ["low", "high"], "level", "enum('low', 'high')", "TEXT", pa.string()),
    "day": ("date", ["2023-12-31", "2024-02-29", "2024-10-27", "2025-01-01"], "date", "date", "DATE", pa.date32()),
    "stamp": ("moment", _MOMENTS, "timestamp", "datetime(6)", "DATETIME", pa.timestamp("us")),
    "instant": ("moment", _MOMENTS, "timestamptz", "timestamp(6) NULL", "TIMESTAMPTZ", pa.timestamp("us", "UTC")),
    "flag": ("bool", [True, False], "boolean", "boolean", "BOOLEAN", pa.bool_()),
}
# The warehouses have PostgreSQL's types, but for these.
_IN_WAREHOUSES = {
    "duckdb": {"s": "VARCHAR COLLATE NOCASE.NOACCENT", "e": "ENUM('low', 'high')"},
    "trino": {"f": "double", "s": "varchar", "e": "varchar", "stamp": "timestamp(6)"},
}
_IN_WAREHOUSES["trino"]["instant"] = "timestamp(6) with time zone"
# Summer time as it was in 2024.
_ZONE_TABLES = (
    "REPLACE INTO mysql.time_zone VALUES (900, 'N')",
    "REPLACE INTO mysql.time_zone_name VALUES ('Europe/Zurich', 900)",
    "REPLACE INTO mysql.time_zone_transition_type VALUES (900, 0, 3600, 0, 'CET'), (900, 1, 7200, 1, 'CEST')",
    "REPLACE INTO mysql.time_zone_transition VALUES (900, 1711846800, 1), (900, 1729990800, 0)",
)
_ROWS = {"facts": 40, "kinds": 7, "vacant": 0}
_CONSTANTS = {
    "int": ["0", "2", "-7", "3", "2.5", "1099511627776", "1 + 1", "2e0"],
    "decimal": ["0", "0.1", "0.01", "0.005", "2", "19.99", "-1.25", "1e-1"],
    "float": ["0.1", "0.25", "2", "0", "1e-1"],
    "text": ["'" + each.replace("'", "''") + "'" for each in (*_TEXTS, "low", "HIGH", "a", "f")],
    "date": ["'2024-02-29'", "DATE '2025-01-01'", "DATE '2024-01-01' - INTERVAL 1 DAY", "TIMESTAMP '2024-10-27 01:00'"],
    "moment": [*(f"'{each}'" for each in _MOMENTS), "DATE '2025-01-01'", "TIMESTAMPTZ '2024-10-27 00:30:00+00'"],
    "bool": ["true", "false"],
}
_PATTERNS = ["'o%'", "'O%'", "'%x'", "'_'", "'o_'", "'c\\%'", "'%'", "'a_b'", "'%e%'", "'ox'"]
_OPERATORS = ["=", "=", "<>", "<", "<=", ">", ">="]


def write_awkward_project(folder, databases):
    """The same tables in each of the databases, by name, and in `files`. acme is in Zurich."""
    tables = {name: {"where": "tenant = :tenant_id"} for name in _ROWS}
    datasources = {name: {"url": each.url, "tables": tables} for name, each in databases.items()}
    for name, database in databases.items():
        (_fill_a_warehouse if database.kind in _IN_WAREHOUSES else _fill)(database, random.Random(name))
    _write_files(folder / "files", random.Random("files"))
    datasources["files"] = {"files": "files", "tables": tables}
    return write_project(folder, datasources=datasources, tenants={"acme": {"time_zone": "Europe/Zurich"}})


def _rows(chance, count):
    return [
        [
            number,
            "globex" if number % 6 == 5 else "acme",
            *(chance.choice([*each[1], None]) for each in _COLUMNS.values()),
        ]
        for number in range(count)
    ]


def _fill_a_warehouse(database, chance):
    types = {"id": "int", "tenant": "varchar"} | {name: each[2] for name, each in _COLUMNS.items()}
    types |= _IN_WAREHOUSES[database.kind]

    def literal(value, name):
        text = (
            "NULL" if value is None else "'" + str(value).replace("'", "''") + (" UTC'" if name == "instant" else "'")
        )
        return f"CAST({text} AS {types[name].partition(' COLLATE')[0]})"

    for table, count in _ROWS.items():
        database.run(f"CREATE TABLE {table} ({', '.join(f'{name} {kind}' for name, kind in types.items())})")
        if rows := [f"({', '.join(map(literal, row, types))})" for row in _rows(chance, count)]:
            database.run(f"INSERT INTO {table} VALUES {', '.join(rows)}")


def _fill(database, chance):
    place = {"postgresql": 2, "sqlite": 4}.get(database.kind, 3)
    columns = ", ".join(f"{name} {each[place]}" for name, each in _COLUMNS.items())
    marks = ", ".join(["?" if database.kind == "sqlite" else "%s"] * (len(_COLUMNS) + 2))
    with closing(database.connect()) as connection:
        cursor = connection.cursor()
        if database.kind == "postgresql":
            cursor.execute("CREATE TYPE level AS ENUM ('low', 'high'); SET TimeZone = 'UTC'")
        elif database.kind != "sqlite":
            for sql in (*_ZONE_TABLES, "SET time_zone = '+00:00'"):
                cursor.execute(sql)
        for table, count in _ROWS.items():
            cursor.execute(f"CREATE TABLE {table} (id int PRIMARY KEY, tenant varchar(9), {columns})")
            for row in _rows(chance, count):
                if database.kind == "sqlite" and row[-2]:
                    row[-2] += "+00:00"
                cursor.execute(f"INSERT INTO {table} VALUES ({marks})", row)
        connection.commit()


def _write_files(folder, chance):
    folder.mkdir(parents=True)
    read = {"d": Decimal, "day": date.fromisoformat, "stamp": datetime.fromisoformat}
    read["instant"] = lambda text: datetime.fromisoformat(text).replace(tzinfo=UTC)
    schema = pa.schema({"id": pa.int64(), "tenant": pa.string()} | {name: each[5] for name, each in _COLUMNS.items()})
    for table, count in _ROWS.items():
        rows = [dict(zip(schema.names, row, strict=True)) for row in _rows(chance, count)]
        rows = [row | {name: row[name] and parse(row[name]) for name, parse in read.items()} for row in rows]
        pq.write_table(pa.Table.from_pylist(rows, schema), folder / f"{table}.parquet")


class AwkwardSql:
    """Each statement has one right answer: whatever it limits, it orders by all that it selects."""

    def __init__(self, chance, one, other):
        self._chance, self._sources = chance, (one, other)
        self._pick = chance.choice

    def statement(self):
        forms = [self._rows, self._groups, self._groups, self._derived, self._set_operation, self._window]
        return self._pick(forms)()

    def estimate(self, _path):
        return self._pick([5, 300, 5000, 10**6])

    def _sometimes(self, text, share=0.5):
        return text if self._chance.random() < share else ""

    def _table(self, place=None):
        source = self._pick(self._sources) if place is None else self._sources[place]
        return f"{source}.{self._pick(['facts'] * 6 + ['kinds'] * 4 + ['vacant'])}"

    def _column(self, aliases, *kinds):
        name = self._pick([name for name, each in _COLUMNS.items() if each[0] in kinds or not kinds])
        return f"{self._pick(aliases)}.{name}", _COLUMNS[name][0]

    def _pair(self, left, right):
        if self._chance.random() < 0.45:
            return self._pick([(f"{left}.n", f"{right}.id"), (f"{left}.id", f"{right}.n")])
        one, kind = self._column([left], "int", "decimal", "text", "date", "moment", "float")
        alike = {"int": ("int", "decimal"), "date": ("date", "moment")}.get(kind, (kind,))
        return one, self._column([right], *alike)[0]

    def _test(self, aliases, depth=0):
        column, kind = self._column(aliases)
        one, other, operator = self._pick(_CONSTANTS[kind]), self._pick(_CONSTANTS[kind]), self._pick(_OPERATORS)
        negation, alias = self._sometimes("NOT ", 0.3), self._pick(aliases)
        forms = [f"{column} {operator} {one}"] * 3 + [f"{one} {operator} {column}", f"{column} IS {negation}NULL"]
        forms += [f"{column} {negation}BETWEEN {one} AND {other}", f"{column} IS {negation}DISTINCT FROM {one}"]
        forms += [f"{column} {negation}IN ({one}, {other}{self._sometimes(', NULL', 0.2)})"]
        forms += [f" {operator} ".join(self._pair(alias, self._pick(aliases))), f"coalesce({column}, {one}) = {one}"]
        if kind == "text":
            forms += [f"{column} {negation}{self._pick(['LIKE'] * 3 + ['ILIKE'])} {self._pick(_PATTERNS)}"] * 3
        if kind in ("date", "moment"):
            forms += [f"year({column}) {operator} 2025", f"CAST({column} AS DATE) {operator} DATE '2025-01-01'"]
        if kind == "int":
            forms += [f"{column} / 2 {operator} 3"]
        if depth < 2 and self._chance.random() < 0.25:
            parts = self._test(aliases, depth + 1), self._test(aliases, depth + 1)
            return f"{negation}({self._pick([' AND ', ' OR ', ' OR ']).join(parts)})"
        return self._sub_query(alias, negation) if depth == 0 and self._chance.random() < 0.2 else self._pick(forms)

    def _sub_query(self, alias, negation):
        ours, theirs = self._pair(alias, "z")
        rows = f"FROM {self._table()} z WHERE {self._test(['z'], 1)}"
        return self._pick(
            [
                f"{ours} {negation}IN (SELECT {theirs} {rows})",
                f"{negation}EXISTS (SELECT {self._pick(['1', '*', 'count(*)'])} {rows} AND {ours} = {theirs})",
                f"{alias}.n {self._pick(_OPERATORS)} (SELECT {self._pick(['count(*)', 'max(z.n)', 'sum(z.d)'])} {rows} "
                f"AND {theirs} = {ours})",
            ]
        )

    def _from(self):
        """The text from FROM to the end of WHERE, and the aliases that it shows."""
        text, aliases = f"FROM {self._table(0)} a", ["a"]
        for alias in "bc"[: self._pick([0, 0, 1, 1, 1, 2])]:
            kind = self._pick(["", "", "", "", "LEFT ", "LEFT ", "RIGHT ", "FULL ", "SEMI ", "ANTI "])
            condition = " = ".join(self._pair(self._pick(aliases), alias))
            condition += self._sometimes(f" AND {self._test([*aliases, alias], 1)}", 0.4)
            text += f" {kind}JOIN {self._table(1 if alias == 'b' else None)} {alias} ON {condition}"
            aliases += [] if kind in ("SEMI ", "ANTI ") else [alias]
        tests = [self._test(aliases) for _ in range(self._pick([0, 1, 1, 1, 2]))]
        return text + (f" WHERE {' AND '.join(tests)}" if tests else ""), aliases

    def _top(self, count):
        places = self._chance.sample(range(1, count + 1), count)
        ways = ["", "", " DESC", " NULLS FIRST", " DESC NULLS LAST"]
        order = ", ".join(f"{place}{self._pick(ways)}" for place in places)
        return f" ORDER BY {order} LIMIT {self._pick([0, 1, 2, 3, 5])}{self._sometimes(' OFFSET 1', 0.2)}"

    def _rows(self):
        rows, aliases = self._from()
        columns = [f"{self._column(aliases)[0]} AS c{number}" for number in range(self._pick([1, 2, 3]))]
        return f"SELECT {self._sometimes('DISTINCT ', 0.2)}{', '.join(columns)} {rows}" + self._sometimes(
            self._top(len(columns))
        )

    def _measure(self, aliases, *, exact):
        column, number = self._column(aliases)[0], self._column(aliases, "int", "decimal")[0]
        alias = self._pick(aliases)
        forms = ["count(*)", "count(*)", f"count({column})", f"count(DISTINCT {column})", f"min({column})"]
        forms += [f"max({column})", f"sum({number})", f"sum({number})", f"sum({alias}.d * (1 - {alias}.n))"]
        forms += [f"sum(CASE WHEN {self._test(aliases, 1)} THEN {self._pick([number, '1'])} ELSE 0 END)"]
        forms += [f"{self._pick(['count(*)', f'sum({number})'])} FILTER (WHERE {self._test(aliases, 1)})"]
        forms += [f"round(avg({number}), 2)"]
        if not exact:
            forms += [f"avg({number})", f"{self._pick(['sum', 'avg'])}({self._column(aliases, 'float')[0]})"]
        return self._pick(forms)

    def _groups(self):
        rows, aliases = self._from()
        keys, is_top = [self._column(aliases)[0] for _ in range(self._pick([0, 1, 1, 2]))], self._chance.random() < 0.4
        selected = [*keys, *(self._measure(aliases, exact=is_top) for _ in range(self._pick([1, 2])))]
        grouping = self._pick([", ".join(keys)] * 3 + ["ALL", f"ROLLUP ({', '.join(keys)})"])
        tested = self._pick(["count(*)", f"sum({self._pick(aliases)}.d)", f"max({self._pick(aliases)}.n)"])
        return (
            f"SELECT {', '.join(f'{each} AS c{number}' for number, each in enumerate(selected))} {rows}"
            + (f" GROUP BY {grouping}" if keys else "")
            + self._sometimes(f" HAVING {tested} {self._pick(_OPERATORS)} 2", 0.25)
            + (self._top(len(selected)) if is_top else "")
        )

    def _derived(self):
        table, every = self._table(0), ", ".join(["id", *_COLUMNS])
        inner = self._pick(
            [
                f"SELECT * FROM {table} y WHERE {self._test(['y'], 1)}",
                f"SELECT {every} FROM {table} ORDER BY id DESC LIMIT 5",
                f"SELECT * FROM {table} QUALIFY row_number() OVER (PARTITION BY e ORDER BY id) < 4",
                f"SELECT * REPLACE (n + 1 AS n) FROM {table}",
                f"SELECT DISTINCT {every} FROM {table}",
                f"SELECT y.* FROM {self._table(1)} x LEFT JOIN {table} y ON x.n = y.id",
            ]
        )
        other = self._pick(["w", self._table(1)])
        joined = f"{self._pick(['', 'LEFT '])}JOIN {other} b ON {' = '.join(self._pair('a', 'b'))}"
        selected = f"{self._column(['a', 'b'])[0]} AS c0, {self._measure(['a', 'b'], exact=False)} AS c1"
        return f"WITH w AS ({inner}) SELECT {selected} FROM w a {joined} WHERE {self._test(['a', 'b'])} GROUP BY 1"

    def _set_operation(self):
        name = self._pick(["n", "d", "s", "e", "day"])
        sides = [f"SELECT a.{name} FROM {self._table(place)} a WHERE {self._test(['a'])}" for place in (0, 1)]
        return f" {self._pick(['UNION', 'UNION ALL', 'EXCEPT', 'INTERSECT', 'EXCEPT ALL'])} ".join(sides)

    def _window(self):
        rows, aliases = self._from()
        key, order = self._column(aliases)[0], self._column(aliases)[0]
        call = self._pick(["rank()", "count(*)", f"sum({self._pick(aliases)}.d)"])
        return f"SELECT {key} AS c0, {call} OVER (PARTITION BY {key} ORDER BY {order}) AS c1 {rows}" + self._sometimes(
            self._top(2)
        )
