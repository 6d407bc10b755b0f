"""DuckDB over PostgreSQL through its scanner: URL, rounds, then the queries. Prints each one's best time."""

import sys
import time
from pathlib import Path

import duckdb
import duckdb_extension_postgres_scanner as packaged

url, rounds, *queries = sys.argv[1:]
[extension] = Path(packaged.__file__).parent.rglob("*.duckdb_extension")
connection = duckdb.connect(config={"autoinstall_known_extensions": False})
connection.execute(f"LOAD '{extension}'; ATTACH '{url}' AS pg (TYPE postgres, READ_ONLY); USE pg.public")
for sql in queries:
    times = []
    for _ in range(int(rounds)):
        started = time.perf_counter()
        connection.execute(sql).fetchall()
        times.append(time.perf_counter() - started)
    print(min(times))
