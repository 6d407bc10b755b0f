"""Paging through an API: time, memory and event log, beside dlt's rest_api source.

One local server makes pages of 100 records, each of seven fields, one of them nested. Every figure is of one whole
process, start-up included: `nl2sql-assets run` through Dagster, or dlt's extract, normalize and load to Parquet with
its default settings. Each run's row count is checked. Event sizes are the lengths of all rows in the run's own
event database.

`--sink` adds a row that also upserts each page into PostgreSQL, in a transaction of its own. That takes about two
minutes more, and is not compared with dlt, whose run writes no table.
"""

import json
import sqlite3
import sys
import tempfile
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from benchmarks.measure import PEER_SCRIPTS, PEERS, Measurement, measure, print_table
from tests.support.projects import COMMAND, write_project
from tests.support.servers import Postgres

PAGE_SIZE = 100
FEW, MANY = 1_000, 10_000
_RECORD = (
    '{"id":PAGE%02d,"customer":"Customer PAGE-%d","amount":%d.%02d,"paid":%s,"quantity":%d,'
    '"created_at":"2025-03-%02dT09:30:00Z","address":{"city":"Town PAGE","zip":"%05d"}}'
)
_RECORDS = ",".join(
    _RECORD % (n, n, n * 37, n, "true" if n % 3 else "false", n % 9, n % 28 + 1, n * 811) for n in range(PAGE_SIZE)
).encode()

_CALL = {"datasource": "api", "http": {"path": "/items", "params": {"page": 1}, "records": "data"}}
_COUNT = {"vars": {"seen": "{{ vars.seen | default(0) + response.data.data | length }}"}}
_NEXT = {"retry": {"params": {"page": "{{ response.data.paging.page + 1 }}"}}}
_SINK = {"sink": {"datasource": "warehouse", "table": "items", "mode": "upsert", "key": ["id"]}}


def _with_rules(*actions: object) -> dict[str, object]:
    more = {"when": "{{ response.data.paging.hasMore == true }}", "then": [*actions, _NEXT]}
    return {**_CALL, "case": [more, {"when": "{{ response.status_code == 200 }}", "then": list(actions)}]}


QUERIES = {
    "paginate": {**_CALL, "paginate": {"type": "page", "param": "page", "has_more": "paging.hasMore"}},
    "case rules": _with_rules(_COUNT),
}
WITH_SINK = _with_rules(_SINK, _COUNT)


class _Pages(BaseHTTPRequestHandler):
    """Answers /<number of pages>/items?page=N."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = 1 << 16

    def do_GET(self) -> None:
        pages, page = int(self.path.split("/")[1]), int(self.path.rpartition("=")[2])
        paging = json.dumps({"page": page, "hasMore": page < pages}).encode()
        body = b'{"data":[%s],"paging":%s}' % (_RECORDS.replace(b"PAGE", b"%d" % page), paging)
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


def ours(url: str, pages: int, query: object, postgres: Postgres) -> tuple[Measurement, list[int]]:
    """The run, and the stored size of each of its events."""
    warehouse = postgres.new_database()
    datasources = {"api": {"base_url": f"{url}/{pages}"}, "warehouse": {"url": warehouse.url, "writable": True}}
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder), {"paging": {"sub_queries": {"items": query}}}, datasources=datasources)
        run = measure(COMMAND, "--project", folder, "run", "paging", "--tenant", "acme", "--json")
        outcome = json.loads(run.stdout)
        assert outcome["computed_artifacts"]["items"]["row_count"] == pages * PAGE_SIZE
        if query is WITH_SINK:
            assert warehouse.run("SELECT count(*) FROM items") == [(pages * PAGE_SIZE,)]
        with closing(sqlite3.connect(Path(folder, ".nl2sql/dagster/history/runs/index.db"))) as log:
            return run, [size for (size,) in log.execute("SELECT length(CAST(event AS BLOB)) FROM event_logs")]


def dlt(url: str, pages: int) -> Measurement:
    with tempfile.TemporaryDirectory() as folder:
        script = PEER_SCRIPTS / "dlt_paging.py"
        run = measure(PEERS / "python", script, f"{url}/{pages}/", folder, env={"DLT_DATA_DIR": folder})
    assert int(run.stdout) == pages * PAGE_SIZE
    return run


def main() -> None:
    with ThreadingHTTPServer(("127.0.0.1", 0), _Pages) as server, Postgres() as postgres:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}"
        # Fills the bytecode caches of both.
        ours(url, 1, WITH_SINK, postgres)
        dlt(url, 1)
        peer = dlt(url, MANY)
        rows: list[list[object]] = [["dlt rest_api", peer.seconds, 1.0, round(peer.peak_mb), "", "", "", ""]]
        for name, query in (QUERIES | ({"case rules and a sink": WITH_SINK} if "--sink" in sys.argv else {})).items():
            (few, _), (many, events) = (ours(url, pages, query, postgres) for pages in (FEW, MANY))
            speed = [many.seconds, "" if query is WITH_SINK else peer.seconds / many.seconds]
            memory = [round(many.peak_mb), many.peak_mb / few.peak_mb]
            rows.append([name, *speed, *memory, len(events), round(sum(events) / 1000), max(events)])
        server.shutdown()
    header = ["Seconds", "Times as fast as dlt", "Peak MB", f"Memory against {FEW:,} pages"]
    header += ["Events", "All events, kB", "Largest event, bytes"]
    print_table(f"{MANY:,} pages of {PAGE_SIZE} records", ["", *header], rows)


if __name__ == "__main__":
    main()
