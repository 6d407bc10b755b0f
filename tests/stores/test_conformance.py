import io
import re
import subprocess
import sys
from pathlib import Path

import pytest

from nl2sql_assets.project.document import parse_document
from nl2sql_assets.runtime.storage import Storage
from nl2sql_assets.storage.retention.settings import check_store_settings, max_age_days
from nl2sql_assets.stores.local import LocalResultStore
from nl2sql_assets.testing import ResultStoreConformance
from tests.support.stores import FourMethodStore, open_workspace, publish, store_from

MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "custom-stores.md").read_text()


class TestLocal(ResultStoreConformance):
    @pytest.fixture
    def store(self, tmp_path):
        return LocalResultStore(tmp_path / "results")


class TestS3(ResultStoreConformance):
    @pytest.fixture
    def store(self, tmp_path, minio):
        return store_from(tmp_path, minio.new_bucket())


class TestFourMethods(ResultStoreConformance):
    @pytest.fixture
    def store(self):
        return FourMethodStore()


class WritesInPlace(FourMethodStore):
    def write(self, key, chunks):
        size = super().write(key, [])
        for chunk in chunks:
            size = super().write(key, [self.files[key][0], chunk])
        return size


class RemembersMisses(FourMethodStore):
    def exists(self, key):
        return self.__dict__.setdefault(key, key in self.files)


class PurgesEverything(FourMethodStore):
    def purge(self, older_than):
        return super().purge(older_than.replace(year=9000, day=1))


class OpensAnything(FourMethodStore):
    def open(self, key):
        return super().open(key) if self.exists(key) else io.BytesIO()


@pytest.mark.parametrize(
    ("broken", "check", "arguments"),
    [
        (WritesInPlace, "test_a_file_is_invisible_until_it_is_whole", []),
        (WritesInPlace, "test_a_failed_write_changes_nothing", [1]),
        (RemembersMisses, "test_a_missing_key_is_missing_until_it_is_written", []),
        (OpensAnything, "test_a_missing_key_is_missing_until_it_is_written", []),
        (PurgesEverything, "test_purge_goes_by_age", []),
    ],
)
def test_the_kit_fails_a_broken_store(broken, check, arguments):
    with pytest.raises((AssertionError, pytest.fail.Exception)):
        getattr(ResultStoreConformance(), check)(broken(), *arguments)


@pytest.fixture
def manual_files(tmp_path):
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", MANUAL, re.S):
        (tmp_path / name).write_text(code)
    return tmp_path


def test_the_manuals_store_passes_the_manuals_test(manual_files):
    command = [sys.executable, "-m", "pytest", "-q", "--disable-plugin-autoload", "test_my_stores.py"]
    done = subprocess.run(command, cwd=manual_files, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
    assert re.search(r"\d\d passed, 1 skipped", done.stdout)


def test_the_manuals_store_works_as_the_manual_names_it(manual_files, monkeypatch):
    monkeypatch.syspath_prepend(manual_files)
    config = parse_document(re.search(r"```yaml\n(.*?)```", MANUAL, re.S)[1].encode(), "the manual", 1 << 20).data
    workspace = open_workspace(manual_files / "project", **config)
    check_store_settings(workspace)
    publish(workspace)
    assert workspace.reader("acme").page("r1", "top").rows == [[1], [2], [3]]
    assert (workspace.project.storage_path / "archive.db").is_file()
    assert max_age_days(workspace, "acme") == 30
    assert Storage(workspace).erase("acme") == 3
