"""A date that YAML reads as text would be compared as text, and silently select other rows."""

import io
from datetime import date

import pytest
from ruamel.yaml import YAML

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import parse_plan

QUERIES = {"sub_queries": {"q": {"datasource": "db", "sql": "SELECT :since"}}}
SPELLINGS = ["2025/01/31", "31/01/2025", "1/31/25", "31.01.2025", "31 Jan 2025", "January 31, 2025", "2025-01-31 09:30"]


def plan_with(value):
    return parse_plan(f"parameters:\n  since: {value}\n{dump_yaml(QUERIES)}".encode())


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_an_unquoted_date_in_another_spelling_is_refused(spelling):
    for value in (spelling, f"\n    - {spelling}"):
        with pytest.raises(ConfigError, match=r"parameters\.since.*looks like a date.*2025-01-31"):
            plan_with(value)


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_quoted_or_given_as_a_string_it_stays_text(spelling):
    from_python = parse_plan(dump_yaml({"parameters": {"since": spelling}, **QUERIES}).encode())
    assert plan_with(f'"{spelling}"').parameters == from_python.parameters == {"since": spelling}


@pytest.mark.parametrize(("written", "value"), [("2025-01-31", date(2025, 1, 31)), ("1.2.3", "1.2.3"), ("May", "May")])
def test_other_values_pass(written, value):
    assert plan_with(written).parameters == {"since": value}


def test_a_tenants_fixed_parameters_follow_the_same_rule(tmp_path):
    (tmp_path / "nl2sql.yaml").write_text("tenants:\n  acme:\n    parameters: {since: 2025/01/31}\ndatasources: {}\n")
    with pytest.raises(ConfigError, match=r"line 3: tenants\.acme\.parameters\.since: this looks like a date"):
        Project(tmp_path)


def test_our_quoting_does_not_reach_a_host_programs_yaml():
    assert dump_yaml({"since": "2025/01/31"}) == "since: '2025/01/31'\n"
    YAML(typ="safe", pure=True).dump({"since": "2025/01/31"}, theirs := io.StringIO())
    assert theirs.getvalue() == "{since: 2025/01/31}\n"
