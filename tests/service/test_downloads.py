import http.client
import threading
from contextlib import suppress

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tests.support.projects import write_project
from tests.support.servers import wait_until
from tests.support.service import publish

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
    wait_until(lambda: all(each.name != "nl2sql-producer" for each in threading.enumerate()), "its threads", seconds=20)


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
