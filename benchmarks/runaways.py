"""How soon a request that runs away is stopped, under each executor, while another tenant's request goes through.

    python -m benchmarks.runaways [in_process] [multiprocess] [celery]

Each runaway is a whole `nl2sql-assets run` over inputs of 300,000 rows. The figure is the seconds from its limit, or
from the signal, until its status says that it has ended and no scratch file is left on any worker.
"""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

from benchmarks.measure import print_table
from benchmarks.scaling import Rig
from nl2sql_assets import Engine, ResultNotFound
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.project.document import dump_yaml, parse_document
from tests.support.cluster import Workers
from tests.support.projects import COMMAND
from tests.support.servers import wait_until

_INPUTS = {name: {"datasource": "db", "sql": "SELECT generate_series(1, 300000) AS i, 1 AS k"} for name in "ab"}
_ENDLESS = "WITH RECURSIVE n(i) AS (SELECT min(i) FROM a UNION ALL SELECT i FROM n) SELECT count(*) FROM n, b"
RUNAWAYS = {
    "Cross join": {"sql": "SELECT * FROM a CROSS JOIN b"},
    "`join` on a constant key": {"join": {"left": "a", "right": "b", "keys": ["k"]}},
    "Endless recursive CTE": {"sql": _ENDLESS},
}
_SMALL = {"sub_queries": {"one": {"datasource": "db", "sql": "SELECT 1"}}}
_TIMEOUTS = {"in_process": 8, "multiprocess": 20, "celery": 20}


def seconds_to_stop(project: Path, name: str, how: signal.Signals | None, neighbour: Engine) -> float:
    """Tenant `limited` has the timeout, and `acme` has none."""
    tenant, request_id = "acme" if how else "limited", f"r{time.time_ns()}"
    node = RUNAWAYS[name]
    plan = project / "runaway.yaml"
    plan.write_text(dump_yaml({"sub_queries": _INPUTS, "combine": {"c": node}}))
    workspace = open_workspace(project)

    def status():
        try:
            return neighbour.status(request_id, tenant=tenant)
        except ResultNotFound:
            return None

    command = [COMMAND, "--project", project, "run", plan, "--tenant", tenant, "--request-id", request_id]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: (now := status()) and (now.nodes["c"].state == "running" or now.has_ended), "the combine")
        assert neighbour.run(_SMALL, tenant="globex").terminal_results["one"].rows == [[1]]
        assert not status().has_ended, status().errors
        if how:
            due = time.time()
            process.send_signal(how)
        else:
            due = (
                workspace.requests.get(tenant, request_id).started_at
                + workspace.project.caller(tenant).limits.timeout_seconds
            )
        wait_until(lambda: status().has_ended and not list(project.parent.glob("*/.nl2sql/scratch/*")), "the end")
        seconds = time.time() - due
        said = process.communicate()[1]
    assert ("Interrupted" if how else "limits.timeout_seconds") in said, said
    return seconds


def main(executors: list[str]) -> None:
    rows = []
    with ExitStack() as stack:
        rig = Rig(stack)
        for executor in executors:
            project = rig.project(_SMALL, executor, max_concurrent=2)
            config = parse_document((project / "nl2sql.yaml").read_bytes(), "", 1 << 20).data
            config["tenants"]["limited"] = {"limits": {"timeout_seconds": _TIMEOUTS[executor]}}
            (project / "nl2sql.yaml").write_text(dump_yaml(config))
            with Workers(project, project.parent) as workers, Engine.load(project) as neighbour:
                if executor == "celery":
                    workers.start(1, concurrency=2)
                neighbour.run(_SMALL, tenant="globex")
                for index, name in enumerate(RUNAWAYS):
                    how = (signal.SIGINT, signal.SIGTERM)[index % 2]
                    timed_out, signalled = (seconds_to_stop(project, name, each, neighbour) for each in (None, how))
                    rows.append([f"`{executor}`", name, timed_out, f"{signalled:.2f} ({how.name})"])
                    print(rows[-1], file=sys.stderr)
    print_table("Runaways", ["Executor", "Runaway", "After its timeout, s", "After a signal, s"], rows)


if __name__ == "__main__":
    main(sys.argv[1:] or list(_TIMEOUTS))
