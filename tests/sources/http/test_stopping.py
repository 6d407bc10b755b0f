"""Each wait here would last for minutes. The stop is set once the wait has begun."""

import socket
import subprocess
import sys
import threading

import pytest

from nl2sql_assets.errors import Stopped
from nl2sql_assets.sources.http import client
from nl2sql_assets.streaming import stopping
from tests.support.api import Raw, Reply


@pytest.fixture
def stopped(read):
    def run(**keys):
        stop = stopping.Stop()
        threading.Timer(0.2, stop.set, [Stopped("cancelled")]).start()
        with stopping.stoppable(stop), pytest.raises(Stopped, match=r"^cancelled$"):
            read(**keys)

    return run


@pytest.mark.parametrize(
    "reply",
    [
        Raw([b""], pause=600),
        Raw([b"HTTP/1.1 200 OK\r\nContent-Length: 9000\r\n\r\n", *[b" "] * 8000], pause=0.1),
        Reply(status=429, headers={"Retry-After": "299"}),
    ],
    ids=["silent", "trickling", "sleeping"],
)
def test_a_stop_ends_the_wait_for_a_server(api, stopped, monkeypatch, reply):
    monkeypatch.setattr(client, "sleep", stopping.sleep)
    api.serve(reply)
    stopped()
    assert len(api.calls) <= 1


def test_a_stop_ends_a_handshake(read, stopped):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        read.settings |= {"base_url": f"https://127.0.0.1:{mute.getsockname()[1]}", "max_attempts": 1}
        stopped()


@pytest.mark.parametrize(
    "source",
    [
        "{% set n = range(99999) %}{% for a in n %}{% for b in n %}{% endfor %}{% endfor %}",
        "{% macro m(n) %}{{ m(n - 1) ~ m(n - 1) if n else '' }}{% endmacro %}{{ m(60) }}",
        "{{ [[[0] * 9999] * 9999] * 9999 }}",
    ],
)
def test_a_stop_ends_a_template(stopped, source):
    stopped(http={"params": {"q": source}})


def test_importing_leaves_urllib3s_loggers_alone():
    code = "import logging, nl2sql_assets.sources.http.source; print(logging.getLogger('urllib3.connection').filters)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
