"""Starting the service, and timing it."""

import os
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.measure import ROOT
from tests.support.asking import Asker
from tests.support.projects import write_project
from tests.support.servers import Server
from tests.support.service import Client, ServeCommand

_WARM_UP_TURNS = 5


class Service(ServeCommand):
    """Of the package in `source`."""

    def __init__(self, project: Path, source: Path = ROOT) -> None:
        self.project, self._source = project, source

    def environment(self) -> dict[str, str]:
        return {**os.environ, "PYTHONPATH": str(self._source), "PYTHONDONTWRITEBYTECODE": ""}

    def asker(self, token: str = "acme") -> Asker:
        return Asker(Client(self.port), token)


@contextmanager
def acmes_service(folder: Path, datasources: dict, source: Path = ROOT, **config: object) -> Iterator[Service]:
    config = {"tenants": {"acme": {"token": "acme"}}, "service": {"runs": "adhoc", "workers": 1}} | config
    with Service(write_project(folder, datasources=datasources, **config), source) as service:
        yield service


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def medians(*works: Callable[[], object], turns: int = 40) -> list[float]:
    """They take turns, as the machine's speed drifts."""
    times = [list(map(seconds_of, works)) for _ in range(_WARM_UP_TURNS + turns)]
    return list(map(statistics.median, zip(*times[_WARM_UP_TURNS:], strict=True)))


def megabytes(*processes: psutil.Process) -> float:
    """Their proportional set size."""
    size = 0
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            size += process.memory_full_info().pss
    return size / 1e6


def megabytes_by_level(server: Server) -> list[float]:
    """The server's own, its children's, and theirs."""
    root = psutil.Process(server.process.pid)
    children = root.children()
    below = set(root.children(recursive=True)) - set(children)
    return [megabytes(root), megabytes(*children), megabytes(*below)]
