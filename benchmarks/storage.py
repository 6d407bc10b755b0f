"""Pages from S3, how purge, listings and quota checks scale, and whether requests pass between us and nl2sql-engine.

    python -m benchmarks.storage

Pages: TPC-H lineitem at scale 1 is stored as one result on MinIO, on loopback. A page is `ResultReader.page` at seeded
offsets, with manifest and footer fetched anew each time. It is compared with one plain GET of the object and nothing
else, and with that GET followed by decoding. Times are medians. Bytes are counted in a second pass, by a TCP relay.

Purge: requests of three files and two state rows each, all expired, on the local store. Medians of three rounds.

Listing and quota: one tenant's published requests on the local store. Each is called again and again for three seconds
after the first survey, and the time is the median. The last column is a survey, which is due every 10 ms per request.

Exchange: nl2sql-engine pages and exports a request that we ran, then publishes its rows as a request of its own, which
we read. The benchmark fails unless both sides see the same values.
"""

import json
import os
import random
import sqlite3
import statistics
import tempfile
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import polars as pl
import pyarrow.parquet as pq

from benchmarks.measure import PEER_SCRIPTS, PEERS, measure, print_table
from nl2sql_assets import ArtifactStore, Engine, ResultReader
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.artifacts.template import result_metadata
from nl2sql_assets.storage.retention.listing import Listing
from nl2sql_assets.storage.retention.quota import check_quota
from nl2sql_assets.storage.retention.verify import verify_request
from nl2sql_assets.storage.state import tables
from tests.support.relay import Relay
from tests.support.s3 import Minio
from tests.support.stores import open_workspace, publish_many

_FILES = ("sales.parquet", "result_top.parquet", "manifest.json")
_SALES = """CREATE TABLE sales AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
    SELECT i AS id, 9007199254740993 + i AS big, printf('%d.%02d', i / 100, i % 100) AS amount,
    date('2025-01-01', '+' || (i % 365) || ' days') AS day, nullif('é ' || (i % 3), 'é 0') AS note FROM n"""


def seconds(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def pages(folder):
    measure(PEERS / "tpchgen-cli", "parquet", "-s", "1", "--tables", "lineitem", "--output-dir", folder)
    with Minio() as minio, Relay(minio.port) as relay:
        bucket = minio.new_bucket()
        workspace = open_workspace(folder / "direct", bucket)
        batches = pq.ParquetFile(folder / "lineitem.parquet").iter_batches()
        ref = workspace.artifacts.write_batches(batches, result_metadata("acme", "r1", "lines"))
        results = [{"node_id": "lines", **dict(ref)}]
        workspace.artifacts.write_manifest("acme", "r1", {"request_id": "r1", "results": results})
        offsets = random.Random(0).sample(range(ref.row_count - 100), 30)
        # The dearest page: one that spans two row groups.
        offsets.append(100 * pq.ParquetFile(workspace.results.open(ref.uri)).metadata.row_group(0).num_rows - 50)

        def download():
            return minio.client.get_object(Bucket=bucket["bucket"], Key=f"nl2sql/results/{ref.uri}")["Body"].read()

        def first_page(store, offset):
            return ResultReader(ArtifactStore(store), "acme").page("r1", "lines", offset)

        page = statistics.median(seconds(partial(first_page, workspace.results, offset)) for offset in offsets)
        fetched = statistics.median(seconds(download) for _ in range(5))
        decoded = statistics.median(seconds(lambda: pl.read_parquet(download())) for _ in range(3))
        relayed = {**bucket, "endpoint_url": f"http://127.0.0.1:{relay.port}"}
        store, sizes = open_workspace(folder / "relayed", relayed).results, []
        for offset in offsets:
            before = relay.received
            assert len(first_page(store, offset).rows) == 100
            sizes.append(relay.received - before)
    rows = [
        ["a 100-row page (bytes: the largest)", page, max(sizes)],
        ["download the object", fetched, ref.bytes],
        ["download it and read it with polars", decoded, ref.bytes],
    ]
    print_table(
        f"Reading a result of {ref.row_count:,} rows from S3",
        ["Read", "ms", "Times a page", "MB", "% of the object"],
        [[name, took * 1000, took / page, size / 1e6, 100 * size / ref.bytes] for name, took, size in rows],
    )


def purge_seconds(folder, count):
    workspace = open_workspace(Path(tempfile.mkdtemp(dir=folder)), {"max_age_days": 0})
    owners = [{"tenant_id": ("acme", "globex")[n % 2], "request_id": f"r{n}"} for n in range(count)]
    for owner in owners:
        (request := workspace.results.root / owner["tenant_id"] / owner["request_id"]).mkdir(parents=True)
        for name in _FILES:
            (request / name).write_bytes(bytes(1000))
    shared = {"plan": "revenue", "fingerprint": "f"}
    of_request = {**shared, "parameters": "{}", "run_ids": [], "started_at": 0}
    of_artifact = {**shared, "sub_query_id": "sales", "extracted_at": 0, "recorded_at": 0, "reference": {}}
    with workspace.state.transaction() as connection:
        requests = [{**owner, **of_request, "folded_id": owner["request_id"]} for owner in owners]
        connection.execute(tables.requests.insert(), requests)
        connection.execute(tables.artifacts.insert(), [{**owner, **of_artifact} for owner in owners])
    os.sync()
    started = time.perf_counter()
    files = Storage(workspace).purge()
    took = time.perf_counter() - started
    assert files == count * len(_FILES)
    assert not [*workspace.results.root.iterdir(), *workspace.requests.started()]
    return took


def purges(folder):
    purge_seconds(folder, 10)
    counts = (1000, 10_000)
    rounds = [[purge_seconds(folder, count) for count in counts] for _ in range(3)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    rows = [[f"{count:,}", took, took / medians[0]] for count, took in zip(counts, medians, strict=True)]
    print_table("Purge", ["Requests", "Seconds", "Times the first"], rows)


def median_ms(work, duration):
    times, end = [], time.monotonic() + duration
    while time.monotonic() < end:
        times.append(seconds(work))
    return statistics.median(times) * 1000


def listings(folder, counts=(1000, 10_000), duration=3):
    rows = []
    for count in counts:
        workspace = open_workspace(folder / str(count), tenants={"acme": {"max_bytes": 10**12}})
        publish_many(workspace, "acme", count)
        assert len(Listing(workspace, "acme").page(limit=20)) == 20
        page = median_ms(partial(Listing(workspace, "acme").page, limit=20), duration)
        quota = median_ms(partial(check_quota, workspace, "acme"), duration)
        rows.append((count, page, quota, seconds(Storage(workspace).usage) * 1000))
    _, first_page, first_quota, _ = rows[0]
    print_table(
        "Listing and quota",
        ["Requests", "A page of 20, ms", "Times the first", "A quota check, ms", "Times the first", "A survey, ms"],
        [
            [f"{count:,}", page, page / first_page, quota, quota / first_quota, walk]
            for count, page, quota, walk in rows
        ],
    )


def exchange(folder):
    workspace = open_workspace(folder, datasources={"shop": {"url": "sqlite:///shop.db"}})
    with closing(sqlite3.connect(folder / "shop.db")) as shop:
        shop.execute(_SALES)
    sales = {"datasource": "shop", "sql": "SELECT * FROM sales", "types": {"amount": "decimal(12,2)", "day": "date"}}
    engine = Engine.load(folder)
    engine.run({"sub_queries": {"sales": sales}}, tenant="acme", request_id="ours")
    script = PEER_SCRIPTS / "engine_requests.py"
    theirs = json.loads(
        measure(PEERS / "python", script, workspace.results.root, "acme", "ours", "sales", "theirs", cwd=folder).stdout
    )
    reader = engine.results("acme")
    # Its pages have neither of these.
    page = reader.page("ours", "sales", 20_000).model_dump(mode="json", exclude={"truncated", "types"})
    checks = {
        "It reads our manifest, and a page equal to ours": theirs["page"] == page,
        "It exports all our rows": theirs["csv_lines"] == 50_001,
        "We read its manifest, and the same page": reader.page("theirs", "sales", 20_000).rows == page["rows"],
        "Our export of its request equals that of ours": b"".join(reader.csv("theirs", "sales"))
        == b"".join(reader.csv("ours", "sales")),
        "We verify its request": [check.ok for check in verify_request(workspace, "acme", "theirs")] == [True],
    }
    rows = [[name, "yes" if holds else "NO"] for name, holds in checks.items()]
    print_table("Exchanging requests with nl2sql-engine", ["Check", "Holds"], rows)
    assert all(checks.values())


def main():
    os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
    for part in (pages, purges, listings, exchange):
        with tempfile.TemporaryDirectory() as folder:
            part(Path(folder))


if __name__ == "__main__":
    main()
