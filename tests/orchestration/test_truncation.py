"""No total, input or table is made of rows that a cap cut short, unless the plan accepts that."""

import pytest

from nl2sql_assets import Engine, RunFailed
from tests.support.api import Api, records
from tests.support.projects import write_project

FIVE = {"datasource": "db", "sql": "SELECT value AS n FROM json_each('[10, 10, 10, 10, 10]')"}
SUM = {"total": {"sql": "SELECT sum(n) FROM five"}}


@pytest.fixture
def engine(tmp_path, sqlite):
    with Api() as api:
        api.answer = lambda asked: {"data": records(1) if asked.query["page"] == "1" else [], "total": 9}
        datasources = {
            "db": {"url": sqlite.url, "max_rows": 3, "writable": True, "allow_adhoc": True},
            "api": {"base_url": api.url},
        }
        with Engine.load(write_project(tmp_path / "project", datasources=datasources)) as opened:
            yield opened


@pytest.mark.parametrize(
    "plan",
    [
        {"sub_queries": {"five": FIVE}, "combine": SUM},
        {"sub_queries": {"five": FIVE | {"max_rows": 4}}, "combine": SUM},
        {"sub_queries": {"five": FIVE | {"sink": {"datasource": "db", "table": "copy"}}}},
        {
            "sub_queries": {
                "five": FIVE,
                "next": {"datasource": "db", "sql": "SELECT 1 WHERE 1 IN :ids", "inputs": {"ids": "five.n"}},
            }
        },
        {
            "sub_queries": {
                "five": {
                    "datasource": "api",
                    "http": {"path": "/", "records": "data"},
                    "paginate": {"type": "page", "param": "page", "total": "total"},
                }
            },
            "combine": {"all": {"union": ["five"]}},
        },
    ],
)
def test_a_cap_that_the_plan_did_not_set_fails_it(engine, plan):
    with pytest.raises(RunFailed, match="allow_truncated") as raised:
        engine.run(plan, tenant="acme")
    assert [(error.code, error.node_id) for error in raised.value.errors] == [("limit_exceeded", "five")]


@pytest.mark.parametrize(("keys", "combine"), [({"max_rows": 3}, SUM), ({"allow_truncated": True}, SUM), ({}, {})])
def test_a_cut_that_the_plan_accepts_is_published_with_a_warning(engine, keys, combine):
    manifest = engine.run({"sub_queries": {"five": FIVE | keys}, "combine": combine}, tenant="acme").manifest
    [warning] = manifest.warnings
    assert (manifest.results[0].truncated, warning.code, warning.node_id) == (True, "max_rows_reached", "five")
    assert "'five'" in warning.message
    assert "max_rows (3)" in warning.message


def test_nor_does_a_reused_artifact_get_into_a_total(engine):
    queries = {"five": FIVE | {"reuse_seconds": 600}}
    engine.run({"sub_queries": queries}, tenant="acme")
    with pytest.raises(RunFailed, match="allow_truncated"):
        engine.run({"sub_queries": queries, "combine": SUM}, tenant="acme")


def test_a_replaced_file_is_not_reused(tmp_path):
    plan = {"sub_queries": {"rows": {"datasource": "up", "sql": "FROM t", "reuse_seconds": 600}}}
    file = write_project(tmp_path, datasources={"up": {"files": "."}}) / "t.csv"
    extracted_by = []
    with Engine.load(tmp_path) as engine:
        for request_id, content in (("a", "n\n1\n"), ("b", None), ("c", "n\n2\n")):
            if content:
                file.write_text(content)
            extracted_by.append(
                engine.run(plan, tenant="acme", request_id=request_id).manifest.sub_queries[0].request_id
            )
    assert extracted_by == ["a", "a", "c"]


def test_numbers_that_became_text_are_not_put_in_order(engine):
    mixed = {"datasource": "db", "sql": "SELECT 9 AS n UNION ALL SELECT 100 UNION ALL SELECT 'n/a'"}

    def highest(of):
        plan = {"sub_queries": {"mixed": mixed}, "combine": {"top": {"sql": f"SELECT max({of}) FROM mixed"}}}
        return engine.run(plan, tenant="acme").terminal_results["top"].rows

    assert highest("TRY_CAST(n AS int)") == [[100]]
    with pytest.raises(RunFailed, match="cannot be put in order"):
        highest("n")
