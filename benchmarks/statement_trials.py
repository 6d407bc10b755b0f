"""Generated statements over awkward tables, on every pair of sources. Exits with 1 after any fault.

Each level of pushdown must give the rows, names and types that DuckDB gives over the whole tables.
"""

import argparse
import random
import sys
import tempfile
from collections import Counter
from itertools import cycle, product
from pathlib import Path

from nl2sql_assets.errors import Nl2sqlError
from tests.support.awkward import AwkwardSql, write_awkward_project
from tests.support.servers import MariaDb, OracleMySql, Postgres
from tests.support.shared_shop import new_sqlite
from tests.support.statements import Statements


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
    options = parser.parse_args()
    chance, outcomes = random.Random(options.seed), Counter[str]()
    print(f"seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, MariaDb() as mariadb, OracleMySql() as mysql:
        servers = {"postgres": postgres, "mariadb": mariadb, "mysql": mysql}
        databases = {name: each.new_database() for name, each in servers.items()} | {"sqlite": new_sqlite(Path(folder))}
        statements = Statements(write_awkward_project(Path(folder), databases))
        pairs = cycle(product([*databases, "files"], repeat=2))
        for count in range(1, options.statements + 1):
            outcomes[verdict(statements, AwkwardSql(chance, *next(pairs)))] += 1
            if count % 250 == 0 or count == options.statements:
                print(", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common()), flush=True)
    sys.exit(1 if outcomes["DIFFERED"] else 0)


if __name__ == "__main__":
    main()
