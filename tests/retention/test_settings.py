import io
import subprocess
import sys

import pytest

from nl2sql_assets.errors import ConfigError, StoreError
from nl2sql_assets.storage.retention.settings import check_store_settings, max_age_days, probe_store
from tests.support.stores import FourMethodStore, open_workspace, stored_keys

CHECKS_AND_NAMES_IMPORTS = """
import sys
from nl2sql_assets.project.folder import Project
from nl2sql_assets.runtime import storage
from nl2sql_assets.storage.retention import settings
from nl2sql_assets.storage.workspace import Workspace
settings.check_store_settings(Workspace(Project(sys.argv[1])))
print(*{"sqlalchemy", "s3fs", "botocore", "dagster", "polars"} & set(sys.modules))
"""


@pytest.mark.parametrize("setting", [{"max_age_days": 3}, {"max_age_days": None}, {"max_bytes": 0}])
@pytest.mark.parametrize(
    "store", [{"given": FourMethodStore()}, {"store": {"type": "tests.support.stores:FourMethodStore"}}]
)
def test_settings_that_need_list_and_delete_are_refused_without_them(tmp_path, store, setting):
    check_store_settings(open_workspace(tmp_path, **store))
    workspace = open_workspace(tmp_path, **store, tenants={"acme": None, "globex": setting})
    with pytest.raises(ConfigError, match=rf"nl2sql.yaml, line 4: tenants.globex.{next(iter(setting))}: .*list"):
        check_store_settings(workspace)


@pytest.mark.parametrize("given", ["local", FourMethodStore])
def test_what_is_passed_as_a_store_must_be_one(tmp_path, given):
    with pytest.raises(ConfigError, match="takes a store object"):
        check_store_settings(open_workspace(tmp_path, given=given))


def test_the_check_loads_no_heavy_library_and_writes_nothing(tmp_path, minio):
    open_workspace(tmp_path, minio.new_bucket(), tenants={"acme": {"max_bytes": 1}})
    assert subprocess.check_output([sys.executable, "-c", CHECKS_AND_NAMES_IMPORTS, tmp_path]).split() == []
    assert not (tmp_path / ".nl2sql").exists()


def test_a_given_store_does_not_take_the_age_of_the_one_it_replaces(tmp_path):
    assert max_age_days(open_workspace(tmp_path, {"max_age_days": 1}, given=FourMethodStore()), "acme") is None


def test_the_probe_leaves_nothing(workspace):
    probe_store(workspace)
    assert stored_keys(workspace) == []


@pytest.mark.parametrize(
    ("method", "broken", "message"),
    [
        ("open", lambda key: io.BytesIO(b"?"), "returned other bytes"),
        ("write", lambda key, chunks: 0, "lost a file"),
        ("list", lambda prefix: [], "does not list"),
        ("exists", lambda key: True, "never written"),
        ("delete", lambda key: None, "after deleting it"),
    ],
)
def test_the_probe_notices_a_store_that_misbehaves(tmp_path, monkeypatch, method, broken, message):
    workspace = open_workspace(tmp_path)
    monkeypatch.setattr(workspace.results, method, broken)
    with pytest.raises(StoreError, match=message):
        probe_store(workspace)
    assert len(list(workspace.results.root.glob("*"))) == (method == "delete")
