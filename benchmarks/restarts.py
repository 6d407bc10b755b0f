"""Two services under load, restarted in turn: `python -m benchmarks.restarts [--seconds N]`.

They share MinIO, and a PostgreSQL for the state and for Dagster. Five requests a second go to whichever takes them; one
that is refused or cut off is sent again under the same id, as a client would. Each service gets a SIGTERM and a
SIGKILL, and in between PostgreSQL is cut off for ten seconds. It exits with 1 after a fault.
"""

import argparse
import http.client
import signal
import statistics
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import cycle
from pathlib import Path

from benchmarks.asking import ORDERS_EACH, SMALL, TENANTS, write_shop
from benchmarks.measure import print_table
from benchmarks.serving import Service
from tests.support.relay import Relay
from tests.support.s3 import Minio
from tests.support.servers import Postgres, wait_until
from tests.support.service import Client

A_SECOND, OUTAGE_SECONDS = 5, 10
_OPEN_RUNS = "SELECT count(*) FROM runs WHERE status NOT IN ('SUCCESS', 'FAILURE', 'CANCELED')"
_SUCCESSES = """SELECT value, count(*) FROM runs JOIN run_tags USING (run_id)
                WHERE key = 'nl2sql/request_id' AND status = 'SUCCESS' GROUP BY value"""


def tenant_of(number: int) -> int:
    return 3 + number % (TENANTS - 2)


def send(services: list[Service], number: int) -> int:
    """How often it had to be sent."""
    for tries, service in enumerate(cycle(services[number % 2 :] + services[: number % 2]), 1):
        with suppress(OSError, http.client.HTTPException):
            answer = service.asker(f"t{tenant_of(number)}").submit(SMALL, f"r{number}")
            if answer.status in (200, 202):
                return tries
            assert answer.status in (429, 503), answer.text
        time.sleep(0.25)
    raise AssertionError


def wait_until_ready(service: Service) -> None:
    wait_until(lambda: Client(service.port).get("/ready").status == 200, "the service to be ready", pause=0.25)


def disturb(services: list[Service], relay: Relay, seconds: float) -> None:
    started, (first, second) = time.monotonic(), services
    turns = [(first, signal.SIGTERM), (second, signal.SIGKILL), None, (second, signal.SIGTERM), (first, signal.SIGKILL)]
    for place, turn in enumerate(turns, 1):
        time.sleep(max(started + seconds * place / (len(turns) + 1) - time.monotonic(), 0))
        if turn:
            service, how = turn
            service.stop(how)
            service.start()
            wait_until_ready(service)
        else:
            relay.cut_after(0)
            time.sleep(OUTAGE_SECONDS)
            relay.budget = None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=300)
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as folder, Postgres() as postgres, Minio() as minio, ExitStack() as stack:
        state, relay = postgres.new_database(), stack.enter_context(Relay(postgres.port))
        project = write_shop(
            Path(folder),
            postgres.new_database(),
            workers=1,
            storage={"results": minio.new_bucket()},
            execution={"instance_url": state.url.replace(str(postgres.port), str(relay.port), 1)},
        )
        services = [stack.enter_context(Service(project)) for _ in range(2)]
        for service in services:
            wait_until_ready(service)
        started, sent = time.monotonic(), []
        with ThreadPoolExecutor(200) as pool:
            disturbing = pool.submit(disturb, services, relay, seconds)
            for number in range(round(A_SECOND * seconds)):
                time.sleep(max(started + number / A_SECOND - time.monotonic(), 0))
                sent.append(pool.submit(send, services, number))
        disturbing.result()
        outcomes, waits = Counter[str](), []
        for number in range(len(sent)):
            status = services[0].asker(f"t{tenant_of(number)}").end_of(f"r{number}")
            right = [[ORDERS_EACH, f"{tenant_of(number) * ORDERS_EACH}.00"]]
            is_right = status["state"] == "published" and status["results"]["total"]["rows"] == right
            outcomes["right" if is_right else f"{status['state']}: {status['errors']}"] += 1
            began, ended = (datetime.fromisoformat(status[key]) for key in ("created_at", "finished_at"))
            waits.append((ended - began).total_seconds())
        with suppress(TimeoutError):
            wait_until(lambda: state.run(_OPEN_RUNS) == [(0,)], "all runs to be closed", 60, pause=1)
        [(open_runs,)], twice = state.run(_OPEN_RUNS), sum(count > 1 for _, count in state.run(_SUCCESSES))
        [(runs,)] = state.run("SELECT count(*) FROM runs")
    figures = {
        "Sent more than once": sum(each.result() > 1 for each in sent),
        "Dagster runs": runs,
        "Left open": open_runs,
        "Requests with two successful runs": twice,
        "From acceptance to the end, median seconds": statistics.median(waits),
        "The longest": max(waits),
    }
    print_table(f"{len(sent):,} requests", ["", ""], [*map(list, outcomes.items()), *map(list, figures.items())])
    sys.exit(1 if set(outcomes) != {"right"} or open_runs or twice else 0)


if __name__ == "__main__":
    main()
