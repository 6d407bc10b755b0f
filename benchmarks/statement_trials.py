"""Generated statements over awkward tables, on every pair of sources. Exits with 1 after any fault.

Each level of pushdown must give the rows, names and types that DuckDB gives over the whole tables.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from contextlib import ExitStack
from itertools import cycle, product
from pathlib import Path

from cachetools import cached

from nl2sql_assets.errors import Nl2sqlError
from nl2sql_assets.sources.sql import catalog
from tests.support.awkward import AwkwardSql, write_awkward_project
from tests.support.servers import MariaDb, OracleMySql, Postgres, new_duckdb
from tests.support.shared_shop import new_sqlite
from tests.support.statements import Statements
from tests.support.trino import Trino

_SERVERS = {"postgres": Postgres, "mariadb": MariaDb, "mysql": OracleMySql, "trino": Trino}


def verdict(statements: Statements, generator: AwkwardSql) -> str:
    sql, refusals = generator.statement(), statements.refusals
    try:
        difference = statements.difference(sql, generator.estimate)
    except Nl2sqlError as error:
        difference = f"{sql}\n{error!r}"
    if difference:
        print(f"DIFFERED at {difference}\n", flush=True)
        return "DIFFERED"
    return "same answer" if statements.refusals == refusals else "refused over whole tables too"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--statements", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--sources", nargs="+", default=[*_SERVERS, "sqlite", "duckdb", "files"])
    options = parser.parse_args()
    chance, outcomes = random.Random(options.seed), Counter[str]()
    print(f"seed {options.seed}", flush=True)
    # The tables never change here, and asking for them would take a fifth of the time.
    catalog._facts = cached({}, key=lambda source, sql, values: (source.name, sql, repr(values)))(catalog._facts)
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        databases = {"sqlite": new_sqlite(folder), "duckdb": new_duckdb(folder)}
        for source in _SERVERS.keys() & options.sources:
            databases[source] = stack.enter_context(_SERVERS[source]()).new_database()
        statements = Statements(write_awkward_project(folder, databases))
        pairs = cycle(product(options.sources, repeat=2))
        for count in range(1, options.statements + 1):
            outcomes[verdict(statements, AwkwardSql(chance, *next(pairs)))] += 1
            if count % 250 == 0 or count == options.statements:
                print(", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common()), flush=True)
    sys.exit(1 if outcomes["DIFFERED"] else 0)


if __name__ == "__main__":
    main()
