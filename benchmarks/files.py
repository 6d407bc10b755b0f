"""Time and peak memory for SQL over a CSV file of 1 GB, beside one a quarter of its size, and over a workbook.

Each run goes through the installed command: it types every column over all its values, and sums a decimal exactly.
A peak is the highest sum of the resident memory of the command and its workers. It fails if the larger file's peak is
over 1.5 times the smaller's. `python -m benchmarks.files MB` tries another size.
"""

import json
import sys
import tempfile
import time
from decimal import Decimal
from pathlib import Path

import duckdb
import xlsxwriter

from benchmarks.large_cells import peak_mb
from benchmarks.measure import print_table
from tests.support.projects import write_project

MEGABYTES = 1000
WORKBOOK_ROWS = 200_000
MOST_GROWTH = 1.5
_ROW_BYTES = 100
_ROWS = """
    SELECT n AS id, lpad((n % 99999)::VARCHAR, 5, '0') AS zip, (n % 100000)::DECIMAL(12, 2) * 0.01 AS price,
        DATE '2020-01-01' + (n % 2000)::INTEGER AS day, md5(n::VARCHAR) || ', ' || md5((-n)::VARCHAR) AS note
    FROM range({rows}) numbers(n)
"""
_SQL = "SELECT count(*), sum(price), min(zip), max(day) - min(day) FROM sales"


def write(rows: duckdb.DuckDBPyRelation, path: Path) -> None:
    if path.suffix == ".csv":
        rows.write_csv(str(path))
        return
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()
        for number, row in enumerate([rows.columns, *rows.fetchall()]):
            sheet.write_row(number, 0, row)


def measured(megabytes: float, suffix: str = "csv") -> list[object]:
    rows = int(megabytes * 10**6 / _ROW_BYTES)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        plan = {"sub_queries": {"totals": {"datasource": "uploads", "sql": _SQL}}}
        write_project(
            folder,
            {"totals": plan},
            datasources={"uploads": {"files": ".", "tables": {"*": None}}},
            tenants={"acme": None},
        )
        path = folder / f"sales.{suffix}"
        write(duckdb.sql(_ROWS.format(rows=rows)), path)

        started = time.perf_counter()
        peak = peak_mb(folder, "run", "totals", "--json")
        seconds = time.perf_counter() - started

        count, total, zip_code, days = json.loads((folder / "out").read_bytes())["terminal_results"]["totals"]["rows"][
            0
        ]
        cents = sum(number % 100_000 for number in range(rows))
        assert (count, Decimal(total) * 100, zip_code, days) == (rows, cents, "00000", 1999)
        return [suffix, round(path.stat().st_size / 10**6), rows, seconds, peak]


def main() -> None:
    megabytes = float(sys.argv[1]) if len(sys.argv) > 1 else MEGABYTES
    smaller, larger = measured(megabytes / 4), measured(megabytes)
    workbook = measured(WORKBOOK_ROWS * _ROW_BYTES / 10**6, "xlsx")
    print_table("SQL over a file", ["Format", "File, MB", "Rows", "Seconds", "Peak MB"], [smaller, larger, workbook])
    if larger[-1] > MOST_GROWTH * smaller[-1]:
        sys.exit("Memory grows with the file.")


if __name__ == "__main__":
    main()
