"""A project whose runs can be watched from outside and disturbed at a chosen moment."""

import os
import re
import sqlite3
import subprocess
import time
from contextlib import closing, suppress
from dataclasses import dataclass

from nl2sql_assets import Engine
from tests.support.projects import COMMAND, write_project
from tests.support.relay import Relay

# 18 MB that do not compress, so that S3 gets them in two parts.
_TABLE = """CREATE TABLE payloads AS
    SELECT n, n % 500 AS owner, sha512(n::text::bytea) AS payload FROM generate_series(1, 280000) n"""
_QUERIES = {
    "owners": "SELECT n AS owner, 'owner ' || n AS name FROM generate_series(0, 499) n",
    "payloads": "SELECT n, owner, payload FROM payloads ORDER BY n",
    "prices": "SELECT n, (n / 7.0)::numeric(12, 2) AS price FROM generate_series(1, 60000) n",
}
# A join, an aggregate, and a sub-query that is itself a result. The markers show a statement on the wire.
PLAN = {
    "sub_queries": {
        name: {"datasource": "shop", "sql": f"SELECT * FROM ({sql}) AS marker_{name}"} for name, sql in _QUERIES.items()
    },
    "combine": {
        "slim": {"sql": "SELECT n, owner FROM payloads"},
        "named": {"join": {"left": "slim", "right": "owners", "keys": ["owner"]}},
        "totals": {"sql": "SELECT owner, sum(n) AS total FROM payloads GROUP BY owner ORDER BY owner"},
    },
}
TENANT = "acme"


@dataclass(frozen=True)
class Moment:
    """So many seconds after a milestone: 1 is the claim, 2 the first statement, then one per finished sub-query."""

    milestone: int
    seconds: float


class Source(Relay):
    """The database, behind a relay that notes each sub-query that is sent to it."""

    def __init__(self, postgres):
        super().__init__(postgres.port, self._note)
        self.asked = []
        self._database = postgres.new_database()
        self._database.run(_TABLE)

    @property
    def url(self):
        return re.sub(r":\d+/", f":{self.port}/", self._database.url)

    def _note(self, data):
        # A slow sub-query has the others described meanwhile, which runs none of them.
        if b"COPY" in data:
            self.asked += [name.decode() for name in re.findall(rb"marker_([a-z]+)", data)]


class Rig:
    def __init__(self, folder, source, store):
        self.source, self.store = source, store
        self.folder = write_project(
            folder,
            {"plan": PLAN},
            datasources={"shop": {"url": source.url}},
            storage={"results": {**store, "max_age_days": 0}},
        )
        self.engine = Engine.load(folder)
        self.home = folder / ".nl2sql"

    def start(self, request_id):
        command = [COMMAND, "--project", self.folder, "run", "plan", "--tenant", TENANT, "--request-id", request_id]
        return subprocess.Popen(
            command,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONDONTWRITEBYTECODE": ""},
        )

    def milestones(self, process, request_id):
        """Yields the time at which the run passes each milestone, until it ends."""
        passed = 0
        while process.poll() is None:
            now = len(self.state("request_id", "requests", request_id)) + bool(self.source.asked)
            now += len(self.state("sub_query_id", "artifacts", request_id))
            yield from [time.time()] * (now - passed)
            passed = max(passed, now)
            time.sleep(0.01)

    def wait_for(self, moment, process, request_id):
        for number, _ in enumerate(self.milestones(process, request_id), 1):
            if number == moment.milestone:
                time.sleep(moment.seconds)
                return

    def state(self, column, table, request_id=None):
        """One column of the state database, which may not exist yet."""
        query = f"SELECT {column} FROM {table}" + (" WHERE request_id = ?" if request_id else "")
        # Not read-only: the first to open it after a kill may have a journal to roll back.
        uri = f"{(self.home / 'state.db').as_uri()}?mode=rw"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(uri, uri=True, timeout=60)) as database:
            return [value for (value,) in database.execute(query, [request_id] if request_id else [])]
        return []
