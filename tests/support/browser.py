"""Chromium that reaches nothing but loopback, and the installed `nl2sql-assets ui`."""

import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest
from playwright.sync_api import sync_playwright

from tests.support.projects import COMMAND
from tests.support.servers import NotInstalled, find_program, free_port, wait_until
from tests.support.service import Client

_NOT_LOOPBACK = re.compile(r"^(?!http://(127\.0\.0\.1|localhost):\d+/)")
_QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost",
]


@contextmanager
def chromium():
    program = find_program("chromium", "apt-get install chromium")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=program, args=_QUIET) as running:
        yield running


@pytest.fixture(scope="module")
def browser():
    # Not for the whole session: Playwright keeps an event loop running, which other tests would trip over.
    try:
        with chromium() as running:
            yield running
    except NotInstalled as missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(missing))


@contextmanager
def new_page(browser, **options):
    """A page whose requests to other hosts are aborted, and listed in `page.refused`."""
    with browser.new_context(**{"viewport": {"width": 1440, "height": 900}, **options}) as context:
        page = context.new_page()
        page.refused = []

        def refuse(route):
            page.refused.append(route.request.url)
            route.abort()

        context.route(_NOT_LOOPBACK, refuse)
        yield page


class Ui:
    """Use as a context manager."""

    def __init__(self, project):
        self.project = project
        self.dagster, self.service = Client(free_port()), Client(free_port())
        self.log = project.parent / "ui.log"

    def __enter__(self):
        ports = ["--port", str(self.dagster.port), "--service-port", str(self.service.port)]
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                [COMMAND, "--project", str(self.project), "ui", *ports],
                stdout=output,
                stderr=output,
                start_new_session=True,
                env={**os.environ, "DAGSTER_DISABLE_TELEMETRY": "1", "AWS_EC2_METADATA_DISABLED": "true"},
            )
        try:
            wait_until(self._is_ready, "nl2sql-assets ui", seconds=180)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(self.process.pid, signal.SIGINT)
            self.process.wait(30)
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(self.log.read_text())
        with suppress(OSError):
            return self.service.get("/health").status == self.dagster.get("/server_info").status == 200
        return False
