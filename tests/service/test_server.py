import os
import signal
import socket
import time

import pyarrow as pa
import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.service.live import LiveProject
from nl2sql_assets.service.server.listening import serve
from nl2sql_assets.service.server.purging import purging
from tests.support.projects import cli, write_project
from tests.support.servers import wait_until
from tests.support.service import Client, ServeCommand, publish

pytestmark = pytest.mark.slow


def published(folder, request_id, days_ago):
    file = publish(folder, "acme", request_id, {"top": pa.table({"n": [1]})})["top"]
    for stored in file.parent.iterdir():
        os.utime(stored, (time.time() - days_ago * 86_400,) * 2)
    return file


@pytest.fixture
def busy_port():
    """Taken, so that a call which should be refused cannot start to listen either."""
    with socket.create_server(("127.0.0.1", 0)) as taken:
        yield taken.getsockname()[1]


def test_the_command_purges_then_serves_and_stops_cleanly(tmp_path):
    write_project(tmp_path, tenants={"acme": {"token": "one"}, "globex": {"token": "two"}})
    old, _ = published(tmp_path, "old", 8), published(tmp_path, "new", 6)
    with ServeCommand(tmp_path) as server:
        client = Client(server.port)
        page = "/api/v1/query/new/results/top"
        assert [client.get(page, token).status for token in ("one", "two", "wrong", None)] == [200, 404, 401, 401]
        wait_until(lambda: not old.exists(), "the first purge")
        server.stop(signal.SIGINT)
        log = (server.folder / "server.log").read_text()
        assert server.process.returncode == 0
    assert f"Serving results at {client.url}" in log
    assert "Traceback" not in log


@pytest.mark.slow
def test_the_command_refuses_a_busy_port_in_a_line(tmp_path, busy_port):
    done = cli(write_project(tmp_path), "serve", "--port", busy_port)
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (2, "", 1)
    assert f"port {busy_port}: Address already in use. Choose another port." in done.stderr


def test_a_public_address_needs_tokens(tmp_path, busy_port):
    with pytest.raises(ConfigError, match="No tenant has a token"):
        serve(write_project(tmp_path), "0.0.0.0", busy_port)


def test_shared_tokens_stop_the_start(tmp_path, busy_port):
    write_project(tmp_path, tenants={"acme": {"token": "one"}, "globex": {"token": "one"}})
    with pytest.raises(ConfigError, match="has the same token"):
        serve(tmp_path, "127.0.0.1", busy_port)


def test_a_port_out_of_range_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="There is no port 70000"):
        serve(write_project(tmp_path), "127.0.0.1", 70_000)


def test_purge_repeats_and_outlasts_a_failure(tmp_path, caplog):
    write_project(tmp_path, storage={"state_url": "${env:NOT_SET_ANYWHERE}"})
    old = published(tmp_path, "old", 8)
    with purging(LiveProject(tmp_path), every_seconds=0.05):
        wait_until(lambda: "Purge failed" in caplog.text, "a failed purge")
        write_project(tmp_path)
        wait_until(lambda: not old.exists(), "the next purge")


def test_purge_waits_while_the_config_does_not_load(tmp_path, caplog):
    project = LiveProject(write_project(tmp_path))
    old = published(tmp_path, "old", 8)
    write_project(tmp_path, storage={"results": {"max_age_day": 30}})
    with purging(project):
        assert "Purge was skipped" in caplog.text
    assert old.exists()
