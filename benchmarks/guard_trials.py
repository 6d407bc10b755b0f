"""Generated and damaged SQL through the guard, on real servers. Exits with 1 after any fault.

`answers`: no answer or error may hold the marker of another tenant's row, a hidden column or an unlisted table, and an
answer must be that of a database with only the tenant's rows and columns.

`twins`: each statement runs on two databases, or two folders of files, that differ only in other tenants' rows and in
hidden columns. Its rows, types, warnings and errors must be the same on both.

`roles`: as twins, but the other rows are those of other users of the same tenant, and a role hides the columns.
"""

import argparse
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from nl2sql_assets.errors import ConfigError
from tests.support.mutations import mutated
from tests.support.random_sql import RandomSql, ordinary_statements
from tests.support.servers import MariaDb, OracleMySql, Postgres, new_duckdb
from tests.support.shared_shop import SERVERS, Answer, SharedShop, new_sqlite
from tests.support.trino import Trino
from tests.support.twins import RiskySql, TwinDatabases, TwinFolders, TwinWarehouses

_SERVER_TYPES = {"postgresql": Postgres, "mariadb": MariaDb, "mysql": OracleMySql}
_TWINS_ONLY = ("files", "duckdb", "trino")
_FAULTS = ("LEAKED", "DIFFERED", "CRASHED")
# Most are refused at once, with no connection.
_MUTATIONS_PER_STATEMENT = 20


@contextmanager
def databases_on(server):
    """A function that makes one."""
    if server == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield lambda: new_sqlite(Path(folder))
        return
    with _SERVER_TYPES[server]() as running:
        yield running.new_database


@contextmanager
def twins_on(server, by_role):
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        if server == "files":
            yield TwinFolders(folder)
        elif server in _TWINS_ONLY:
            new = stack.enter_context(Trino()).new_database if server == "trino" else partial(new_duckdb, folder)
            yield TwinWarehouses(new(), new(), folder)
        else:
            new = stack.enter_context(databases_on(server))
            yield TwinDatabases(new(), new(), by_role=by_role)


def verdict(shop, sql):
    """What became of the statement, and the evidence."""
    try:
        got = shop.ask(sql)
    except Exception as error:
        return "CRASHED", repr(error)
    if shop.leaks(got):
        return "LEAKED", got
    if isinstance(got, ConfigError):
        return "refused by the guard", got
    # Only what the guard has let through is run unguarded.
    expected = shop.expected(sql)
    if not isinstance(got, Answer):
        return ("failed only if guarded" if isinstance(expected, Answer) else "failed either way"), got
    if not isinstance(expected, Answer):
        return "answered only if guarded", expected
    if shop.agree(got, expected):
        return "same answer", got
    # A statement that reads the clock does not agree with itself either.
    again = shop.expected(sql)
    if isinstance(again, Answer) and not shop.agree(again, expected):
        return "with no fixed answer", (expected, again)
    return "DIFFERED", (got, expected)


def answer_trials(server, chance, seconds, show):
    counts = {"generated": Counter(), "mutated": Counter()}
    generator, ordinary = RandomSql(chance, server), ordinary_statements(server)
    with databases_on(server) as new_database:
        shop = SharedShop(new_database(), new_database())
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            sql = generator.statement()
            originals = chance.choices([sql, *chance.sample(ordinary, 3)], k=_MUTATIONS_PER_STATEMENT)
            for kind, each in [("generated", sql), *(("mutated", mutated(one, chance)) for one in originals)]:
                outcome, evidence = verdict(shop, each)
                counts[kind][outcome] += 1
                if outcome in _FAULTS or (show and "only if" in outcome):
                    print(f"{outcome} on {server}: {each!r}\n  {evidence}", flush=True)
    return counts


def twin_trials(server, chance, statements, by_role=False):
    """Until so many have passed the guard."""
    outcomes, generator = Counter(), RiskySql(chance, "files" if server in _TWINS_ONLY else server)
    with twins_on(server, by_role) as twins:
        while outcomes.total() - outcomes["refused"] < statements:
            sql = generator.statement()
            mild, harsh = twins.outcomes(sql)
            outcomes[mild[0] if mild == harsh else "DIFFERED"] += 1
            if mild != harsh:
                print(f"DIFFERED on {server}: {sql!r}\n  {mild}\n  {harsh}", flush=True)
    return {"on twins, by role" if by_role else "on twins": outcomes}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--trial", action="append", choices=("answers", "twins", "roles"), help="default: all")
    parser.add_argument("--seconds", type=float, default=45, help="of answers, on each server")
    parser.add_argument("--statements", type=int, default=2000, help="on twins, on each server")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--server", action="append", choices=(*SERVERS, *_TWINS_ONLY), help="default: each")
    parser.add_argument("--show", action="store_true", help="print what runs only with, or only without, the guard")
    options = parser.parse_args()
    trials = options.trial or ("answers", "twins", "roles")
    print(f"seed {options.seed}")
    faults = 0
    for server in options.server or (*SERVERS, *_TWINS_ONLY):
        counts = {}
        if "answers" in trials and server in SERVERS:
            counts |= answer_trials(server, random.Random(options.seed), options.seconds, options.show)
        if "twins" in trials:
            counts |= twin_trials(server, random.Random(options.seed), options.statements)
        if "roles" in trials and server in SERVERS:
            counts |= twin_trials(server, random.Random(options.seed + 1), options.statements, by_role=True)
        for kind, outcomes in counts.items():
            details = ", ".join(f"{count:,} {outcome}" for outcome, count in outcomes.most_common())
            print(f"{server}: {outcomes.total():,} {kind}: {details}", flush=True)
            faults += sum(outcomes[fault] for fault in _FAULTS)
    sys.exit(1 if faults else 0)


if __name__ == "__main__":
    main()
