"""What a person types into the Launchpad, read as Dagster's server reads it."""

from datetime import date
from textwrap import indent

import pytest
from dagster_shared.yaml_utils import load_run_config_yaml

from nl2sql_assets import build_definitions
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.orchestration.events import failure_message
from nl2sql_assets.orchestration.home import open_instance
from nl2sql_assets.project.folder import Project

pytestmark = pytest.mark.slow

DEFAULTS = {"country": "DE", "zips": ["10115"], "since": date(2025, 1, 1), "least": 1, "open": True, "any": None}
QUERIES = "sub_queries: {q: {datasource: db, sql: 'SELECT :since'}}"


@pytest.fixture
def launch(shop):
    """The published parameters, or the failure's message."""
    shop.write(plan={"parameters": DEFAULTS})
    definitions = build_definitions(shop.folder)

    def run(typed, job="p"):
        if isinstance(typed, str):
            typed = load_run_config_yaml("resources:\n request:\n  config:\n" + indent(typed, "   "))
        result = definitions.resolve_job_def(job).execute_in_process(
            typed, instance, partition_key="acme", raise_on_error=False
        )
        if not result.success:
            return failure_message(result.get_step_failure_events()[0])
        return shop.engine.results("acme").manifest(result.run_id).parameters

    with open_instance(Project(shop.folder)) as instance:
        Names(None).register_tenants(instance, ["acme"])
        yield run


def test_a_value_that_yaml_may_have_changed_is_refused(launch):
    for typed, advice in {
        "country: NO": "Put it in quotes",
        "country: 01234": "read its value as 668",
        "country: 1.10": "Put it in quotes",
        "country: 12:30": "Put it in quotes",
        "zips: ['1', 01234]": "Put it in quotes",
        "any: NO": "Put it in quotes",
        "least: yes": "Put it in quotes",
        "since: ": "is empty",
    }.items():
        assert advice in launch(f"parameters:\n {typed}"), typed
    assert launch("parameters: |\n country: 01234")["country"] == "01234"


def test_quoted_values_and_yaml_text_arrive_as_typed(launch):
    typed = launch("parameters: {country: 'NO', zips: ['01234'], least: '010', open: no, since: 2025-06-01}")
    assert typed == {"country": "NO", "zips": ["01234"], "least": 10, "open": False, "since": "2025-06-01", "any": None}
    as_text = launch("parameters: |\n country: NO\n any: true\n since: null")
    assert (as_text["country"], as_text["any"], as_text["since"]) == ("NO", True, None)


def test_a_saved_plans_job_takes_no_plan(launch):
    assert "Remove plan:" in launch(f"plan: {{{QUERIES}}}")


def test_a_date_default_in_a_mapping_stays_a_date(launch):
    plan = f"plan: {{parameters: {{since: 2025-01-01}}, {QUERIES}}}\n"
    assert "must be a date written year first" in launch(plan + "parameters: {since: 01/06/2025}", "adhoc")
    assert launch(plan + "parameters: {since: 2025/6/1}", "adhoc") == {"since": "2025-06-01"}
    assert "looks like a date" in launch(plan.replace("2025-01-01", "01/06/2025"), "adhoc")
    assert "Put it in quotes" in launch(plan.replace("2025-01-01", "NO"), "adhoc")


def test_an_error_in_a_mapping_cites_no_line(launch):
    assert launch("plan: {sub_queries: {q: {datasource: bd, sql: SELECT 1}}}", "adhoc").startswith(
        "the ad-hoc plan: sub_queries.q.datasource:"
    )


def test_a_copy_of_an_engines_run_asks_the_same(shop, launch):
    for parameters in ({"country": "NO", "open": False}, {"any": True, "since": None}):
        outcome = shop.engine.run("p", tenant="acme", parameters=parameters)
        with open_instance(Project(shop.folder)) as instance:
            config = instance.get_run_by_id(outcome.run_id).run_config
        assert launch(config) == outcome.manifest.parameters


def test_jobs_bring_no_config_of_their_own_that_would_overrule_a_backfills(shop):
    for name in ("p", "adhoc"):
        job = build_definitions(shop.folder).resolve_job_def(name)
        assert job.partitioned_config.get_run_config_for_partition_key("acme") == {}
