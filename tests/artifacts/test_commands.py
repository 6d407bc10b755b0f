"""Finding rows from the command line."""

import fastexcel
import pyarrow as pa
import pytest

from tests.support.projects import cli, cli_json, write_project
from tests.support.service import publish

pytestmark = pytest.mark.slow


def test_the_commands_find_rows_and_requests(tmp_path):
    publish(
        write_project(tmp_path), "acme", "r1", {"top": pa.table({"a=b": ["x=eq:1", "y", "x=eq:1"], "n": [1, 2, 3]})}
    )
    wanted = "--tenant", "acme", "--filter", "a=b=eq:x=eq:1", "--filter", "n=notnull:", "--sort", "n", "--order", "desc"
    assert cli_json(tmp_path, "results", "page", "r1", "top", "--json", *wanted)["rows"] == [
        ["x=eq:1", 3],
        ["x=eq:1", 1],
    ]
    assert cli(tmp_path, "results", "export", "r1", "top", "-o", tmp_path / "top.xlsx", *wanted).returncode == 0
    assert fastexcel.read_excel(tmp_path / "top.xlsx").load_sheet(0).to_arrow()["n"].to_pylist() == [3, 1]
    refused = cli(tmp_path, "results", "page", "r1", "top", "--tenant", "acme", "--filter", "n=gt:x")
    assert (refused.returncode, "needs a whole number" in refused.stderr) == (2, True)
    assert (
        cli_json(tmp_path, "results", "list", "--tenant", "acme", "--json", "--state", "any", "--plan", "other") == []
    )
