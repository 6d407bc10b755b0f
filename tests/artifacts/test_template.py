from itertools import product

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.storage.artifacts.template import KeyOwner, PathTemplate
from tests.support.stores import open_workspace

IDS = {"tenant_id": "acme", "request_id": "r1", "sub_query_id": "sales", "subgraph_name": "revenue"}


@pytest.mark.parametrize(
    ("template", "artifact", "result", "manifest"),
    [
        (
            "<tenant_id>/<request_id>/<sub_query_id>.parquet",
            "acme/r1/sales.parquet",
            "acme/r1/result_top.parquet",
            "acme/r1/manifest.json",
        ),
        (
            "<tenant_id>/<request_id>.parquet",
            "acme/r1-sales.parquet",
            "acme/r1-result_top.parquet",
            "acme/r1-manifest.json",
        ),
        (
            r"v1.0\<tenant_id>\<request_id>\data",
            "v1.0/acme/r1/data-sales",
            "v1.0/acme/r1/data-result_top",
            "v1.0/acme/r1/data-manifest.json",
        ),
        (
            "<tenant_id>/<subgraph_name>/<request_id>/<dag_node_id>/<schema_version>.parquet",
            "acme/revenue/r1/sales/unversioned.parquet",
            "acme/aggregator/r1/result_top/result.parquet",
            "acme/aggregator/r1/manifest/result.json",
        ),
    ],
)
def test_keys(template, artifact, result, manifest):
    template = PathTemplate(template)
    template.check_for_project()
    assert template.render(IDS) == artifact
    assert template.result_key("acme", "r1", "top") == result
    assert template.manifest_key("acme", "r1") == manifest


def test_without_a_sub_query_the_template_is_rendered_as_written():
    assert PathTemplate("<tenant_id>/<request_id>.parquet").render({**IDS, "sub_query_id": None}) == "acme/r1.parquet"


@pytest.mark.parametrize(
    ("template", "change", "message"),
    [
        ("<tenant>/x", {}, "<tenant>. Did you mean 'tenant_id'"),
        ("<tenant_id>/<user>/x", {"user": "me"}, "unknown placeholder <user>"),
        ("<tenant_id>/<subgraph_name>/x", {"subgraph_name": None}, "<subgraph_name> has no value"),
        ("<tenant_id>/<request_id>/x", {"request_id": ""}, "<request_id> has no value"),
        ("<tenant_id>/<request_id/x", {}, "unpaired"),
        ("../<tenant_id>/x", {}, "not a store key"),
        ("<schema_version>/x", {"schema_version": "v1..2"}, "not a valid schema_version"),
        ("<schema_version>/x", {"schema_version": ".."}, "not a valid schema_version"),
    ],
)
def test_no_key_is_half_rendered(template, change, message):
    with pytest.raises(ValueError, match=message):
        PathTemplate(template).render({**IDS, **change})


@pytest.mark.parametrize(
    "template",
    [
        "<request_id>/<sub_query_id>.parquet",
        "<request_id>/<tenant_id>/<sub_query_id>.parquet",
        "t<tenant_id>/<request_id>/x.parquet",
        "<tenant_id>-<request_id>/x.parquet",
        "<tenant_id>/<sub_query_id>.parquet",
        "<tenant_id>/<request_id>_<sub_query_id>.parquet",
        "/<tenant_id>/<request_id>/x.parquet",
    ],
)
def test_a_project_refuses_a_template_under_which_keys_could_clash(tmp_path, template):
    with pytest.raises(ConfigError, match=r"nl2sql.yaml, line \d+: results.path_template"):
        open_workspace(tmp_path, results={"path_template": template})


PIECES = st.sampled_from(["<sub_query_id>", "<subgraph_name>", "<schema_version>", "/", "/", "-", "_", ".", "a"])
AROUND = st.lists(PIECES, max_size=3).map("".join)


@settings(max_examples=80)
@given(AROUND, st.sampled_from(["/", "-<sub_query_id>"]), AROUND, st.sampled_from(["", "/"]))
def test_under_any_accepted_template_a_key_names_one_artifact_and_its_request(before, joint, after, slash):
    template = PathTemplate(f"<tenant_id>/{before}{slash}<request_id>{joint}{after}.parquet")
    try:
        template.check_for_project()
    except ConfigError:
        assume(False)
    seen = {}
    names, tokens = ["a", "a_a", "aa"], ["a", "a-a", "a_a", "aa"]
    for request_id, node_id, version in product(tokens, names, [*tokens, "a.a"]):
        for plan in names:
            ids = {"request_id": request_id, "sub_query_id": node_id, "subgraph_name": plan, "schema_version": version}
            key = template.render({"tenant_id": "t", **ids})
            assert template.owner(key) == KeyOwner("t", request_id, False), template.text
            assert key.startswith(template.prefix("t", request_id))
            # A request has one plan.
            assert seen.setdefault((key, plan), node_id) == node_id, template.text
        assert template.owner(template.manifest_key("t", request_id)) == KeyOwner("t", request_id, True)
