import pytest

from nl2sql_assets.errors import ResultNotFound
from nl2sql_assets.storage.retention.verify import verify_request
from tests.support.stores import open_workspace, publish, read_all

RESULT, ARTIFACT = "acme/r1/result_top.parquet", "acme/r1/sales.parquet"


def problems(workspace):
    checks = verify_request(workspace, "acme", "r1")
    assert all(check.ok == (check.problem is None) for check in checks)
    return {check.key: check.problem for check in checks}


def test_each_file_is_checked_against_its_hash(workspace):
    publish(workspace)
    assert problems(workspace) == {RESULT: None, ARTIFACT: None}
    content = read_all(workspace.results, ARTIFACT)
    workspace.results.write(ARTIFACT, [content[:20], bytes([content[20] ^ 1]), content[21:]])
    assert problems(workspace) == {RESULT: None, ARTIFACT: "it does not match its hash"}
    workspace.results.write(RESULT, [content[:10]])
    assert problems(workspace)[RESULT] == f"it has 10 bytes instead of {len(content)}"
    with pytest.raises(ResultNotFound):
        verify_request(workspace, "globex", "r1")


def test_a_missing_file_is_a_problem_of_that_file(listable_project):
    workspace = listable_project()
    publish(workspace)
    workspace.results.delete(RESULT)
    assert problems(workspace) == {RESULT: "it is missing", ARTIFACT: None}


@pytest.mark.parametrize("uri", ["globex/r1/sales.parquet", "acme/r2/sales.parquet", "acme/r1/../r2/sales.parquet"])
def test_a_manifest_cannot_point_outside_its_request(tmp_path, uri):
    workspace = open_workspace(tmp_path)
    publish(workspace, "globex", "r1")
    publish(workspace, "acme", "r2")
    manifest = publish(workspace)
    manifest["sub_queries"][0]["uri"] = manifest["results"][0]["node_id"] = uri
    workspace.artifacts.write_manifest("acme", "r1", manifest)
    checks = verify_request(workspace, "acme", "r1")
    assert [(check.key, check.ok) for check in checks] == [("acme/r1/manifest.json", False)] * 2
    assert "outside this request" in checks[1].problem


def test_a_result_with_no_hash_is_read_through(tmp_path):
    workspace = open_workspace(tmp_path)
    publish(workspace)
    for rows, problem in ((3, None), (4, "it has 3 rows instead of 4")):
        results = [{"node_id": "top", "columns": ["n"], "row_count": rows, "truncated": False}]
        workspace.artifacts.write_manifest("acme", "r1", {"request_id": "r1", "results": results})
        assert problems(workspace) == {RESULT: problem}
    workspace.results.write(RESULT, [b"not Parquet"])
    assert "damaged" in problems(workspace)[RESULT]
