"""Whether nl2sql-engine, configured with our `s3` store, writes a result that our service pages.

    python -m benchmarks.engine_plugin

This package is installed into a folder of its own, where the engine finds the store by its entry point. The bucket is
on MinIO, on loopback. The engine's runtime stores the rows and the manifest; no language model is asked.
"""

import json
import tempfile
from pathlib import Path

from benchmarks.measure import PEER_SCRIPTS, PEERS, ROOT, measure, print_table
from tests.support.projects import write_project
from tests.support.s3 import Minio
from tests.support.service import serving

# All that the store needs and the engine does not bring.
_LIBRARIES = ("s3fs", "ruamel.yaml")


def published_by_the_engine(folder: Path, results: dict[str, str]) -> dict[str, object]:
    install = [PEERS / "python", "-m", "pip", "install", "--quiet", "--target", folder / "packages"]
    measure(*install, "--no-deps", ROOT)
    measure(*install, "--constraint", ROOT / "constraints.txt", *_LIBRARIES)
    command = [PEERS / "python", PEER_SCRIPTS / "engine_in_s3.py", folder, json.dumps(results), "acme", "theirs"]
    return json.loads(measure(*command, cwd=folder, env={"PYTHONPATH": str(folder / "packages")}).stdout)


def main() -> None:
    with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours, Minio() as minio:
        results = minio.new_bucket()
        their_page = published_by_the_engine(Path(theirs), results)
        write_project(Path(ours), tenants={"acme": {"token": "a" * 32}}, storage={"results": results})
        with serving(Path(ours)) as client:
            page = client.get("/api/v1/query/theirs/results/sales?offset=20000&limit=100", "a" * 32).json()
            listing = client.get("/api/v1/requests", "a" * 32).text
        checks = {
            "Its files are in our bucket": len(minio.keys(results["bucket"])) == 2,
            "Our service gives the page that it gives": page["rows"] == their_page["rows"],
            "The values are those it was given": (page["rows"][1], page["total_rows"]) == ([20_001, "200.01"], 50_000),
            "Our service lists its request": '"theirs"' in listing,
        }
    rows = [[name, "yes" if holds else "NO"] for name, holds in checks.items()]
    print_table("nl2sql-engine with our s3 store", ["Check", "Holds"], rows)
    assert all(checks.values())


if __name__ == "__main__":
    main()
