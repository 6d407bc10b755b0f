import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from nl2sql_assets.errors import RequestRefused, StoreError
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.state.requests import claim_name
from tests.support.stores import open_workspace, publish, remember, stored_keys

RELEASED_STATE = Path(__file__).parents[1] / "data" / "format_1" / "stored" / "state.db"


@pytest.fixture
def workspace(tmp_path):
    """On a small disk of its own. acme has one request, and it has expired."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=4m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("This user may not mount a tmpfs.")
    try:
        tenants = {"acme": {"max_age_days": 0}, "globex": {"max_age_days": 0}}
        workspace = open_workspace(tmp_path, tenants=tenants, storage={"path": "disk"})
        publish(workspace, "acme", "r1")
        workspace.results.write("acme/r1/large.parquet", [bytes(1 << 20)])
        yield workspace
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


def fill_disk(workspace):
    with suppress(OSError), (workspace.project.storage_path / "filler").open("wb", buffering=0) as filler:
        while True:
            filler.write(bytes(4096))
    with pytest.raises(StoreError, match="disk's space"):
        workspace.leases.acquire("any", "test")


@pytest.mark.parametrize("state", ["open", "closed", "absent", "of the first release"])
@pytest.mark.parametrize("free", [Storage.purge, lambda storage: storage.erase("acme")], ids=["purge", "erase"])
def test_purge_and_erase_make_room(workspace, state, free):
    if state in ("open", "closed"):
        remember(workspace, "acme", "r1")
    if state == "closed":
        workspace.state.close()
    if state == "of the first release":
        shutil.copy(RELEASED_STATE, workspace.project.storage_path)
    fill_disk(workspace)
    assert free(Storage(workspace)) == 4
    assert stored_keys(workspace) == []
    assert workspace.requests.started() == {}


@pytest.mark.parametrize("closed", [False, True])
def test_making_room_spares_a_running_request(workspace, closed):
    publish(workspace, "globex", "running", manifest=False)
    workspace.leases.acquire(claim_name("globex", "running"), "run")
    if closed:
        workspace.state.close()
    fill_disk(workspace)
    with pytest.raises(RequestRefused, match="'running' is running"):
        Storage(workspace).erase("globex")
    assert Storage(workspace).purge() == 4
    assert stored_keys(workspace) == ["globex/running/result_top.parquet", "globex/running/sales.parquet"]
