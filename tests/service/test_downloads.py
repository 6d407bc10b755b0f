import http.client
import threading
import time
from contextlib import ExitStack, closing, suppress

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from nl2sql_assets.service import downloads
from tests.support.projects import write_project
from tests.support.servers import wait_until
from tests.support.service import publish

pytestmark = pytest.mark.slow

# Far more than the sockets' buffers hold, so that the service is still sending when the test acts.
ROWS = 1_500_000
RESULT = "/api/v1/query/r1/results/big"
FORMATS = ["csv", "jsonl", "parquet"]


@pytest.fixture
def file(tmp_path):
    write_project(tmp_path, tenants={"acme": None})
    rows = pa.table({name: pc.random(ROWS, initializer=seed) for seed, name in enumerate("ab")})
    return publish(tmp_path, "acme", "r1", {"big": rows})["big"]


def is_open(file):
    with suppress(OSError):
        return any(each.path == str(file) for each in psutil.Process().open_files())
    return True


@pytest.mark.parametrize("extension", FORMATS)
def test_a_client_that_leaves_frees_the_file_and_its_threads(tmp_path, file, serve, extension):
    with serve(tmp_path).open(f"{RESULT}.{extension}") as response:
        response.read(100_000)
        assert is_open(file)
    wait_until(lambda: not is_open(file), "the file to be closed", seconds=20)
    wait_until(
        lambda: all("nl2sql-producer" not in each.name for each in threading.enumerate()), "its threads", seconds=20
    )


@pytest.mark.parametrize("extension", FORMATS)
def test_a_download_that_fails_half_way_is_an_error_for_the_client(tmp_path, file, serve, extension, caplog):
    with file.open("r+b") as stream:
        stream.seek(1_200_000)
        stream.write(b"damage")
    with serve(tmp_path).open(f"{RESULT}.{extension}") as response:
        assert response.status == 200
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    assert f"big.{extension} was broken off" in caplog.text


def test_a_download_completes_when_its_request_is_purged_meanwhile(tmp_path, file, serve):
    client = serve(tmp_path)
    with client.open(f"{RESULT}.csv") as response:
        start = response.read(1000)
        for stored in list(file.parent.iterdir()):
            stored.unlink()
        assert (start + response.read()).count(b"\n") == ROWS + 1
    assert client.get(f"{RESULT}.csv").status == 404


def test_a_download_that_fails_at_once_gets_an_error_status(tmp_path, serve):
    write_project(tmp_path, tenants={"acme": None})
    file = publish(tmp_path, "acme", "r1", {"big": pa.table({"a": pc.random(1000, initializer=0)})})["big"]
    with file.open("r+b") as stream:
        stream.seek(2000)
        stream.write(b"damage")
    assert serve(tmp_path).get(f"{RESULT}.jsonl").status == 503


def test_a_client_that_stops_reading_is_dropped(tmp_path, file, serve, monkeypatch, caplog):
    monkeypatch.setattr(downloads, "STALL_SECONDS", 0.2)
    monkeypatch.setattr(downloads, "STALL_SECONDS_WHEN_BUSY", 0.1)
    with serve(tmp_path).open(f"{RESULT}.csv") as response:
        wait_until(lambda: not is_open(file), "the file to be closed", seconds=20)
        with pytest.raises(http.client.IncompleteRead):
            response.read()
    assert "Its client stopped reading" in caplog.text


def test_a_client_that_pauses_gets_every_byte_once(tmp_path, file, serve, monkeypatch):
    monkeypatch.setattr(downloads, "STALL_SECONDS_WHEN_BUSY", 0.01)
    with serve(tmp_path).open(f"{RESULT}.parquet") as response:
        time.sleep(0.3)
        assert response.read() == file.read_bytes()


def test_stalled_clients_hold_few_downloads_and_keep_nobody_out(tmp_path, file, serve, monkeypatch):
    def in_progress():
        return sum(thread.name == "nl2sql-producer_0" for thread in threading.enumerate())

    monkeypatch.setattr(downloads, "AT_ONCE_PER_TENANT", 2)
    monkeypatch.setattr(downloads, "STALL_SECONDS_WHEN_BUSY", 20)
    write_project(tmp_path, tenants={"acme": None, "globex": None})
    publish(tmp_path, "globex", "r1", {"big": pa.table({"n": [1]})})
    client = serve(tmp_path)
    with ExitStack() as stack:
        for _ in range(70):
            connection = stack.enter_context(closing(http.client.HTTPConnection("127.0.0.1", client.port)))
            connection.request("GET", f"{RESULT}.csv?tenant=acme")
        wait_until(lambda: in_progress() >= 2, "the first downloads")
        assert client.get(f"{RESULT}.csv?tenant=globex").body == b"n\n1\n"
        assert client.get(f"{RESULT}?tenant=acme").status == 200
        wait_until(lambda: in_progress() == 2, "the other tenant's download to end", seconds=10)
    wait_until(lambda: not is_open(file), "the waiting downloads to be closed", seconds=20)


def test_a_waiting_download_takes_a_stalled_ones_place(tmp_path, file, serve, monkeypatch):
    monkeypatch.setattr(downloads, "AT_ONCE", 1)
    monkeypatch.setattr(downloads, "STALL_SECONDS", 1000)
    monkeypatch.setattr(downloads, "STALL_SECONDS_WHEN_BUSY", 0.1)
    client = serve(tmp_path)
    with client.open(f"{RESULT}.parquet") as stalled:
        assert client.get(f"{RESULT}.parquet").body == file.read_bytes()
        with pytest.raises(http.client.IncompleteRead):
            stalled.read()
