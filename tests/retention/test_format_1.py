"""Files that the first release wrote must keep working."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nl2sql_assets import Engine, StoreError
from nl2sql_assets.engine import open_workspace
from nl2sql_assets.storage.retention.listing import Listing
from nl2sql_assets.storage.retention.verify import verify_request

ROWS = [[1, "19.99", "2024-03-01", "Jazz"], [2, "0.49", "2025-02-03", "Forró"], [1, None, "2025-06-30", "Jazz"]]


@pytest.fixture
def project(tmp_path):
    return shutil.copytree(Path(__file__).parents[1] / "data" / "format_1", tmp_path / "project")


def change(path, sql):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(sql)


def test_its_request_is_listed_verified_and_read(project):
    workspace = open_workspace(project)
    assert [(found.request_id, found.plan) for found in Listing(workspace, "acme").page()] == [("published", "revenue")]
    assert [check.ok for check in verify_request(workspace, "acme", "published")] == [True] * 3
    assert workspace.reader("acme").page("published", "named").rows == ROWS


def test_its_failed_request_resumes_from_the_state_database(project):
    # Only the kept artifact has the sales now.
    change(project / "shop.db", "DROP TABLE sales")
    outcome = Engine.load(project).resume("failed", tenant="acme")
    assert outcome.manifest.parameters == {"since": "2025-01-01"}
    assert outcome.terminal_results["named"].rows == ROWS[1:]


def test_a_state_database_of_a_later_version_is_left_alone(project):
    change(project / "stored" / "state.db", "UPDATE state_version SET version = version + 1000")
    engine = Engine.load(project)
    with pytest.raises(StoreError, match=r"has version 1001.*Upgrade"):
        engine.storage.erase("acme")
    assert engine.results("acme").page("published", "named").rows == ROWS
