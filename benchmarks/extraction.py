"""1.2 million TPC-H lineitem rows from a database to Parquet: `nl2sql-assets run` beside other tools.

Each tool is a whole process, and its time for a one-row query is subtracted. Tools take turns, and the median
round counts; those over ten seconds run once. CPU is the tool's own, without the server's. Every output is
compared, cell by cell, with the generated table. `python -m benchmarks.extraction postgres` runs one part.
"""

import shutil
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks import lineitem
from benchmarks.chart import write_bars
from benchmarks.measure import PEER_SCRIPTS, PEERS, ROOT, WORK, Measurement, measure, print_table
from nl2sql_assets import LocalResultStore
from tests.support.projects import COMMAND, write_project
from tests.support.servers import MariaDb, Postgres

ALL, ONE = "SELECT * FROM lineitem", "SELECT * FROM lineitem LIMIT 1"
OURS, GENERIC = "nl2sql-assets", "nl2sql-assets, generic path"
ROUNDS = 5
Tool = Callable[[str, str, Path], Measurement]


class SlowStore(LocalResultStore):
    """Takes 20 MB a second."""

    def write(self, key, chunks):
        return super().write(key, (time.sleep(len(chunk) / 20e6) or chunk for chunk in chunks))


def ours(store: str = "local", **settings: object) -> Tool:
    def run(url: str, sql: str, folder: Path) -> Measurement:
        plan = {"sub_queries": {"rows": {"datasource": "db", "sql": sql}}}
        write_project(
            folder, {"p": plan}, datasources={"db": {"url": url, **settings}}, storage={"results": {"type": store}}
        )
        shutil.rmtree(folder / ".nl2sql" / "results", ignore_errors=True)
        return measure(COMMAND, "--project", folder, "run", "p", "--tenant", "acme", env={"PYTHONPATH": str(ROOT)})

    return run


def peer(name: str) -> Tool:
    def run(url: str, sql: str, folder: Path) -> Measurement:
        shutil.rmtree(folder)
        folder.mkdir()
        return measure(PEERS / "python", PEER_SCRIPTS / "extract.py", name, url, sql, folder, cwd=folder)

    return run


@dataclass
class Figures:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    wrong_cells: str


def race(title: str, url: str, tools: dict[str, Tool], work: Path) -> dict[str, Figures]:
    rounds: dict[str, list[tuple[Measurement, Measurement]]] = {name: [] for name in tools}
    folders = {name: Path(tempfile.mkdtemp(dir=work)) for name in tools}
    for name, tool in tools.items():
        tool(url, ONE, folders[name])
    for _ in range(ROUNDS):
        for name, tool in tools.items():
            if all(whole.seconds < 10 for _, whole in rounds[name]):
                rounds[name].append((tool(url, ONE, folders[name]), tool(url, ALL, folders[name])))

    def net(name: str, figure: str) -> float:
        one, whole = ([getattr(pair[side], figure) for pair in rounds[name]] for side in (0, 1))
        return statistics.median(whole) - statistics.median(one)

    figures = {
        name: Figures(
            net(name, "seconds"),
            net(name, "cpu_seconds"),
            max(whole.peak_mb for _, whole in rounds[name]),
            wrong_cells(folders[name]),
        )
        for name in tools
    }
    print_table(
        title,
        ["Tool", "Seconds", "Times ours", "CPU seconds", "Peak MB", "Wrong cells"],
        [
            [name, f.seconds, f.seconds / figures[OURS].seconds, f.cpu_seconds, round(f.peak_mb), f.wrong_cells]
            for name, f in figures.items()
        ],
    )
    return figures


def wrong_cells(folder: Path) -> str:
    files = sorted(folder.rglob("*.parquet"), key=lambda path: path.stat().st_size)
    if not files:
        return "no output"
    # In a process of its own, because a child's peak memory starts at its parent's.
    check = measure(sys.executable, "-m", "benchmarks.agreement", lineitem.generated("parquet"), files[-1], cwd=ROOT)
    return f"{int(check.stdout):,}"


def postgres(work: Path) -> None:
    tools = {
        "COPY, thrown away (the floor)": peer("floor"),
        OURS: ours(),
        "ConnectorX": peer("connectorx"),
        "DuckDB's Postgres scanner": peer("duckdb"),
        "ADBC": peer("adbc"),
        GENERIC: ours(fast_path=False),
        "dlt": peer("dlt"),
        "polars read_database": peer("polars"),
        "nl2sql-engine": peer("engine"),
    }
    with Postgres() as server:
        figures = race("PostgreSQL", lineitem.load_postgres(server.new_database()), tools, work)
    bars = {name: each.seconds for name, each in sorted(figures.items(), key=lambda item: item[1].seconds)}
    write_bars(WORK / "extraction.svg", "Seconds for 1.2 million rows, PostgreSQL to Parquet", bars, OURS)


def sqlite(work: Path) -> None:
    tools = {OURS: ours(), GENERIC: ours(fast_path=False), "ADBC": peer("adbc"), "nl2sql-engine": peer("engine")}
    race("SQLite", lineitem.load_sqlite(work / "lineitem.db"), tools, work)


def mariadb(work: Path) -> None:
    tools = {
        OURS: ours(),
        "ConnectorX": peer("connectorx"),
        GENERIC: ours(fast_path=False),
        "SQLAlchemy rows on pymysql": peer("rows"),
    }
    with MariaDb() as server:
        race("MariaDB", lineitem.load_mysql(server.new_database()), tools, work)


def memory(work: Path) -> None:
    queries = ALL, "SELECT lineitem.* FROM lineitem, generate_series(1, 10)"
    rows = []
    with Postgres() as server:
        url = lineitem.load_postgres(server.new_database())
        for name, tool in {"local": ours(), "20 MB a second": ours("benchmarks.extraction:SlowStore")}.items():
            few, many = (tool(url, sql, work / "memory").peak_mb for sql in queries)
            rows.append([name, round(few), round(many), many / few])
    print_table("Peak memory of a run, in MB", ["Store", "1.2 million rows", "12 million rows", "Ratio"], rows)


def startup(work: Path) -> None:
    def pair() -> tuple[float, float]:
        run = ours()("sqlite://", "SELECT 1 AS n", work / "startup")
        return run.seconds, measure(sys.executable, "-c", "import dagster, polars").seconds

    pair()
    run, imports = map(statistics.median, zip(*(pair() for _ in range(7)), strict=True))
    print_table(
        "Start-up, in seconds", ["One-row run", "import dagster, polars", "Ratio"], [[run, imports, run / imports]]
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (postgres, sqlite, mariadb, memory, startup)}
    for chosen in sys.argv[1:] or parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[chosen](Path(scratch))
