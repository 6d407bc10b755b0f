"""Celery workers, each with a project folder of its own."""

import os
import shutil
import signal
import subprocess
from contextlib import suppress

from nl2sql_assets.engine import open_workspace
from tests.support.projects import COMMAND
from tests.support.servers import wait_until


class Workers:
    def __init__(self, project, root):
        self.project, self.root, self.processes = project, root, []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            self.kill(process)

    def start(self, count, concurrency=1):
        expected = self.alive() + count
        started = [self._spawn(concurrency) for _ in range(count)]
        wait_until(lambda: self.alive() == expected, "the workers", 150)
        return started

    def _spawn(self, concurrency):
        """Without waiting for it."""
        folder = self.root / f"worker{len(self.processes)}"
        shutil.copytree(self.project, folder, ignore=shutil.ignore_patterns(".nl2sql"))
        with (folder / "worker.log").open("w") as log:
            command = [COMMAND, "--project", folder, "worker", "--concurrency", str(concurrency)]
            process = subprocess.Popen(command, stdout=log, stderr=log, cwd=folder, start_new_session=True)
        process.folder = folder
        self.processes.append(process)
        return process

    def alive(self):
        for process in self.processes:
            assert process.poll() in (None, -signal.SIGKILL), (process.folder / "worker.log").read_text()
        return sum(open_workspace(self.project).leases.liveness("worker/").values())

    @staticmethod
    def kill(process):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
