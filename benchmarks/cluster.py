"""TPC-H's 22 queries as statements whose tables are all on Trino: `python -m benchmarks.cluster`.

Trino has a coordinator and two workers, and holds scale 0.1 in its memory connector. Its own time is that of the query
as it is written, through its Python client. The two take turns, and each query's best of three counts. Our answers are
checked against DuckDB's.
"""

import tempfile
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from benchmarks.measure import print_table
from benchmarks.serving import medians
from benchmarks.statements import Ours, best_times, expected_answers, tables_of
from tests.support import tpch
from tests.support.asking import rows_of
from tests.support.servers import wait_until
from tests.support.trino import Trino

SCALE = 0.1


class Node(Trino):
    java_options = ("-Xmx2G",)


def main() -> None:
    expected = expected_answers(SCALE)
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
        coordinator = stack.enter_context(Node(does_work=False))
        for _ in range(2):
            stack.enter_context(Node(coordinator=coordinator))
        wait_until(lambda: len(coordinator.rows("SELECT * FROM system.runtime.nodes")) == 3, "the workers", pause=1)
        database = coordinator.new_database()
        copy = 'CREATE TABLE {0} AS SELECT * FROM tpch."sf{1}".{0}'
        sizes = {table: database.run(copy.format(table, SCALE))[0][0] for table in tpch.SCHEMA}
        place = database.url.split("/", 3)[3].replace("/", ".")
        queries = {number: tpch.qualified(number, lambda _: place, "trino") for number in tpch.QUERIES}
        ours = Ours(Path(folder), {"lake": database}, 3, stack)
        seconds, trinos = best_times(ours.ask, lambda number: database.run(queries[number]))
        rows_read = ours.checked(seconds, expected).rows_read

        def ask(sql: str) -> None:
            assert rows_of(ours.asker.run({"sql": sql})) == [[5]]

        [small] = medians(partial(ask, "SELECT count(*) FROM lake.region"), turns=10)
    held = [sum(map(sizes.get, tables_of(number))) for number in tpch.QUERIES]
    columns = [seconds, trinos, [1.25 * each + small for each in trinos], rows_read, held]
    rows = [[f"Q{number}", *cells] for number, *cells in zip(tpch.QUERIES, *columns, strict=True)]
    header = ["Query", "Ours, s", "Trino, s", "1.25 times that, and a small request", "Rows read", "Rows in its tables"]
    print_table(f"A small request takes {small:.2f} s", header, [*rows, ["All", *map(sum, columns)]])


if __name__ == "__main__":
    main()
