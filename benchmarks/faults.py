"""Disturb real runs, and check that every request is whole or absent, can be resumed, and is purged without trace.

    python -m benchmarks.faults [--kills 100] [--outages 6] [--seed 0]

Each run is the installed command: three PostgreSQL sub-queries, a join and an aggregate. Half of the kills (SIGKILL)
are on the local store and half on MinIO. The outages cut the database's connections, on both stores, and kill the S3
server. Undisturbed runs are timed first. The moments are then spread evenly, with seeded jitter, from the first
statement to just after the manifest; a tenth of the kills instead fall in a new project between its claim and its
first statement. A moment is counted from the last milestone before it, so a busy machine shifts it little.

Which sub-queries ran is seen on the wire. Results are compared by SHA-256, computed here from the stored bytes.
"""

import argparse
import hashlib
import os
import random
import sys
import tempfile
from bisect import bisect_right
from collections import Counter
from pathlib import Path

from benchmarks.fault_rig import PLAN, TENANT, Moment, Rig, Source
from benchmarks.measure import print_table
from nl2sql_assets import ResultNotFound
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.storage.retention.verify import verify_request
from tests.support.s3 import Minio
from tests.support.servers import Postgres

KILL, CUT, STOP = "SIGKILL", "database cut", "S3 killed"
SUB_QUERIES = set(PLAN["sub_queries"])
RESULTS = ("named", "totals", "prices")
_AFTER_MANIFEST_SECONDS = 0.1
_COLUMNS = ["runs", "whole", *(f"absent, {kept} kept" for kept in range(4)), "left debris", "broken"]


class Campaign:
    """Faults on one kind of store. Give `minio` for S3."""

    def __init__(self, folder, source, minio=None):
        self._folder, self._source, self._minio = folder, source, minio
        self._runs = 0
        self._rig = self._new_rig()
        self._cold, self._expected = self._undisturbed()
        self._warm = self._cold

    def time_a_second_run(self):
        self._warm, hashes = self._undisturbed()
        assert hashes == self._expected, "two undisturbed runs differ"

    def moments(self, fault, count, generator):
        early = count // 10 if fault == KILL else 0
        *passed, published = self._warm
        end = {KILL: published + _AFTER_MANIFEST_SECONDS, CUT: passed[-2], STOP: published}[fault]
        for index in range(early):
            yield Moment(1, (self._cold[1] - self._cold[0]) * (index + generator.random()) / early)
        for index in range(count - early):
            at = passed[1] + (end - passed[1]) * (index + generator.random()) / (count - early)
            milestone = bisect_right(passed, at)
            yield Moment(milestone, at - passed[milestone - 1])

    def trial(self, fault, moment):
        """What came of it, as table columns. Raises if a promise is broken."""
        rig = self._new_rig() if moment.milestone == 1 else self._rig
        request_id = self._next_id()
        self._disturb(rig, request_id, fault, moment)
        finished = set(rig.state("sub_query_id", "artifacts", request_id))
        outcome = ["runs", "left debris"] if self._debris(rig) else ["runs"]
        if self._is_absent(rig, request_id):
            outcome.append(f"absent, {len(finished)} kept")
            self._source.asked = []
            rig.engine.resume(request_id, tenant=TENANT)
            assert set(self._source.asked) == SUB_QUERIES - finished, f"kept {finished}, ran {self._source.asked}"
        else:
            outcome.append("whole")
        assert self._hashes(rig, request_id) == self._expected, "the results differ from an undisturbed run's"
        self._purge(rig)
        return outcome

    def recover(self):
        """Start over after a broken trial, so that its remains fail no other."""
        self._rig = self._new_rig()

    def _disturb(self, rig, request_id, fault, moment):
        with rig.start(request_id) as process:
            try:
                rig.wait_for(moment, process, request_id)
                {KILL: process.kill, CUT: lambda: self._source.cut_after(0), STOP: lambda: self._minio.stop()}[fault]()
                errors = process.communicate(timeout=300)[1]
            finally:
                process.kill()
                self._source.budget = None
                if fault == STOP:
                    self._minio.start()
        assert process.returncode in (0, -9 if fault == KILL else 1), f"exit status {process.returncode}: {errors}"
        assert "Traceback" not in errors, errors
        if process.returncode == 1:
            assert {CUT: "shop", STOP: "cannot be reached"}[fault] in errors, errors

    def _undisturbed(self):
        rig, request_id = self._rig, self._next_id()
        with rig.start(request_id) as process:
            passed = list(rig.milestones(process, request_id))
            assert process.returncode == 0, process.stderr.read()
        assert (len(passed), set(self._source.asked)) == (2 + len(SUB_QUERIES), SUB_QUERIES)
        published = rig.engine.results(TENANT).manifest(request_id).created_at.timestamp()
        hashes = self._hashes(rig, request_id)
        self._purge(rig)
        return [*passed, published], hashes

    def _is_absent(self, rig, request_id):
        reader, missing = rig.engine.results(TENANT), 0
        for result_id in RESULTS:
            try:
                reader.page(request_id, result_id)
            except ResultNotFound:
                missing += 1
        assert missing in (0, len(RESULTS)), "only some results can be read"
        return bool(missing)

    def _hashes(self, rig, request_id):
        checks = verify_request(open_workspace(rig.folder), TENANT, request_id)
        assert [check.problem for check in checks] == [None] * (len(RESULTS) + len(SUB_QUERIES))
        reader = rig.engine.results(TENANT)
        return [hashlib.sha256(b"".join(reader.parquet(request_id, name))).hexdigest() for name in RESULTS]

    def _debris(self, rig):
        uploads = self._minio.uploads(rig.store["bucket"]) if self._minio else []
        return [*rig.home.glob("scratch/*"), *rig.home.glob("results/**/*.unfinished-*"), *uploads]

    def _purge(self, rig):
        rig.engine.storage.purge()
        objects = self._minio.keys(rig.store["bucket"]) if self._minio else []
        rows = [rig.state("1", table) for table in ("requests", "artifacts", "transient", "leases")]
        strays = [*self._debris(rig), *rig.home.glob("results/*"), *objects, *filter(None, rows)]
        assert not strays, f"a purge left {strays}"

    def _next_id(self):
        self._source.asked = []
        self._runs += 1
        return f"r{self._runs}"

    def _new_rig(self):
        folder = Path(tempfile.mkdtemp(dir=self._folder))
        return Rig(folder, self._source, self._minio.new_bucket() if self._minio else {})


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100, help="over both stores")
    parser.add_argument("--outages", type=int, default=6, help="of each kind, on each store")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ.update(DAGSTER_DISABLE_TELEMETRY="1", AWS_EC2_METADATA_DISABLED="true")
    generator, table = random.Random(options.seed), {}
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Minio() as minio, Source(postgres) as source:
        for store, server, faults in (("local", None, (KILL, CUT)), ("s3", minio, (KILL, CUT, STOP))):
            campaign = Campaign(folder, source, server)
            campaign.time_a_second_run()
            for fault in faults:
                counts = table[store, fault] = Counter()
                count = (options.kills + (store == "local")) // 2 if fault == KILL else options.outages
                for moment in campaign.moments(fault, count, generator):
                    try:
                        outcome = campaign.trial(fault, moment)
                    except Exception as error:
                        outcome = ["runs", "broken", repr(error)]
                        campaign.recover()
                    counts.update(outcome)
                    where = f"{moment.seconds:.3f} s after milestone {moment.milestone}"
                    print(f"{store}, {fault}, {where}: {'; '.join(outcome[1:])}", file=sys.stderr)
    rows = [[*case, *(counts[column] for column in _COLUMNS)] for case, counts in table.items()]
    print_table(f"Faults (seed {options.seed})", ["store", "fault", *_COLUMNS], rows)
    sys.exit(any(counts["broken"] for counts in table.values()))


if __name__ == "__main__":
    main()
