"""What it costs to help a model, over HTTP: `python -m benchmarks.catalog [size] [search] [warnings]`.

size: TPC-H's catalog on PostgreSQL, as DDL and as the JSON of the release, and its time beside a small statement.
search: one word, among ever more tables of ten columns.
warnings: a small statement that has all three to look for, beside a copy of the package that looks for none.
"""

import shutil
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks.measure import ROOT, print_table, released_source
from benchmarks.serving import acmes_service, medians
from benchmarks.statements import small_shop
from tests.support import tpch
from tests.support.asking import Asker, rows_of
from tests.support.servers import Postgres
from tests.support.shared_shop import new_sqlite

STATEMENT = """SELECT count(*) AS orders, sum(o.amount) AS amount
               FROM shop.orders o JOIN help_desk.tickets t ON t.order_id = o.id WHERE t.status = 'open'"""
_ALL = {"*": {"shared": True}}
_LOOKING = {"repeats.py": ["repeated_rows"], "advice.py": ["compared_texts", "join_tests"]}


def catalog(asker: Asker, query: str = "") -> str:
    answer = asker.get(f"catalog?{query}")
    assert answer.status == 200, answer.text
    return answer.text


def size(folder: Path, postgres: Postgres) -> None:
    database = postgres.new_database()
    tpch.load(database)
    with acmes_service(folder / "old", {"db": {"url": database.url, "tables": {"*": None}}}, released_source()) as old:
        released = len(catalog(old.asker()))
    with acmes_service(folder / "new", {"db": {"url": database.url, "tables": _ALL}}) as service:
        asker = service.asker()
        sizes = {"The release's JSON": released, "JSON": len(catalog(asker)), "DDL": len(catalog(asker, "format=ddl"))}
        small = {"sql": "SELECT count(*) FROM db.region"}
        again, asked = medians(partial(catalog, asker), lambda: rows_of(asker.submit(small, wait_seconds=60).json()))
    rows = [[name, count, count / released, count / sizes["JSON"]] for name, count in sizes.items()]
    print_table("The catalog's size", ["Form", "Characters", "To the release's", "To the JSON"], rows)
    print_table(
        "Milliseconds", ["The catalog again", "A small statement", "Ratio"], [[1e3 * again, 1e3 * asked, again / asked]]
    )


def search(folder: Path, postgres: Postgres) -> None:
    columns, rows = ", ".join(f"c{number} int" for number in range(10)), []
    for database in (postgres.new_database(), new_sqlite(folder)):
        database.run("CREATE TABLE invoices (id int)")
        rows.append([database.kind])
        with acmes_service(folder / database.kind, {"db": {"url": database.url, "tables": _ALL}}) as service:

            def find(asker: Asker = service.asker()) -> None:  # noqa: B008
                assert catalog(asker, "search=invoice&format=ddl").count("CREATE TABLE") == 1

            for start, end in ((1, 500), (500, 1000), (1000, 2000)):
                for number in range(start, end):
                    database.run(f"CREATE TABLE t{number} ({columns})")
                rows[-1] += medians(find, turns=5)
    print_table("A search, seconds", ["Database", "500 tables", "1,000", "2,000"], rows)


def warnings(folder: Path, postgres: Postgres) -> None:
    package = shutil.copytree(ROOT / "nl2sql_assets", folder / "silent" / "nl2sql_assets")
    for file, functions in _LOOKING.items():
        with (package / "planner" / file).open("a") as source:
            source.writelines(f"\n{name} = lambda *_: []\n" for name in functions)
    datasources = small_shop(postgres)

    def ask(asker: Asker) -> None:
        assert rows_of(asker.submit({"sql": STATEMENT}, wait_seconds=60).json()) == [[20, "20.00"]]

    with (
        acmes_service(folder / "with", datasources) as looking,
        acmes_service(folder / "without", datasources, package.parent) as silent,
    ):
        wrong = {"sql": STATEMENT.replace("open", "opne")}
        assert [bool(each.asker().run(wrong)["warnings"]) for each in (looking, silent)] == [True, False]
        with_them, without = medians(partial(ask, looking.asker()), partial(ask, silent.asker()))
    print_table(
        "Milliseconds", ["With warnings", "Without", "Ratio"], [[1e3 * with_them, 1e3 * without, with_them / without]]
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (size, search, warnings)}
    with Postgres() as server:
        for chosen in sys.argv[1:] or parts:
            with tempfile.TemporaryDirectory() as scratch:
                parts[chosen](Path(scratch), server)
