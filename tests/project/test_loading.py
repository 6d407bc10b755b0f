import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from nl2sql_assets import ConfigError
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.project.parameters import decode_parameters, encode_parameters, resolve_parameters
from nl2sql_assets.sql.statement import Statement
from tests.support.projects import datasource_of_tenant, write_project

QUERY = "sub_queries:\n  a: {datasource: db, sql: SELECT 1}\n"


def project_of(folder, text):
    (folder / "nl2sql.yaml").write_text(text)
    return Project(folder)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "a plan must be a mapping"),
        ("sub_querys: {}", r"line 1: sub_querys: unknown key. Did you mean 'sub_queries'"),
        ("sub_queries:\n  a:\n    datasource: db\n    SQL: x", r"line 4: sub_queries.a.SQL: .*Did you mean 'sql'"),
        ("sub_queries:\n  a:\n    sql: x", "line 2: sub_queries.a.datasource: this key is required"),
        ("sub_queries:\n  a: {datasource: db, sql: x, max_rows: many}", "line 2: .*max_rows: must be a whole number"),
        ("sub_queries:\n  a: {datasource: db, sql: x, max_rows: true}", "must be a number"),
        ("sub_queries:\n  a: {datasource: db, sql: x, types: {n: integr}}", "Did you mean 'int'"),
        ("sub_queries:\n  a: {datasource: db, sql: x, types: {n: 'decimal(39,0)'}}", "1 to 38 digits"),
        ("sub_queries:\n  a: {datasource: db, sql: x, schema_version: ../v}", "not a valid schema_version"),
        ("sub_queries:\n\ta: 1", "line 2: .*spaces, not tabs"),
        ("sub_queries: [\n", "not valid YAML"),
        (QUERY + "  a: {}", "line 3: sub_queries.a: already set on line 2"),
        (QUERY + "  A: {datasource: db, sql: x}", "line 3: .*clashes with the node 'a'"),
        (QUERY + "  b-c: {datasource: db, sql: x}", "not a valid node name"),
        (QUERY + "  Result_x: {datasource: db, sql: x}", "reserved"),
        (QUERY + "combine:\n  c: {union: [a, aa]}", r"line 4: combine.c.union.1: .*'aa'. Did you mean 'a'"),
        (QUERY + "combine:\n  c: {sql: SELECT * FROM aa}", "no node 'aa'. Did you mean 'a'"),
        (QUERY + "combine:\n  c: {union: [d]}\n  d: {sql: SELECT * FROM c}", "cycle: c -> d -> c"),
        (QUERY + "combine:\n  c: {union: [a], sql: x}", "exactly one of"),
        (QUERY + "combine:\n  c: {join: {left: a, right: a, keys: [k], how: lfet}}", "Did you mean 'left'"),
        (QUERY + "combine:\n  c: {join: {left: a, right: a, keys: []}}", "list of shared column names"),
        (QUERY + "combine:\n  c: {union: [a], sink: {datasource: w, table: t}}\n  d: {union: [c]}", "terminal node"),
        (QUERY + "parameters: {tenant_id: x}", "reserved"),
        (QUERY + "parameters: {d: 2025-02-30}", "line 3: parameters.d: not a valid date"),
        (QUERY + "parameters: {x: 1e99999999999999999999}", "line 3: parameters.x: not a valid value"),
        (QUERY + "parameters: {x: '${env:HOME}'}", "works only in nl2sql.yaml"),
        (QUERY + "parameters: {x: !!python/name:os.system ''}", "not a valid value"),
        (QUERY + "schedule: every day", "not a cron schedule"),
        (QUERY + "parameters: {x: " + "[" * 60 + "]" * 60 + "}", "over 50 deep"),
        (QUERY + "parameters: {x: " + "[" * 5000 + "]" * 5000 + "}", "over 50 deep"),
        (QUERY + "parameters: &p {x: *p}", "refers to itself"),
        (QUERY + "parameters: &p {<<: *p}", "refers to itself"),
        (QUERY + "#" * 2**20, "over 1 MiB"),
        (
            QUERY
            + "parameters:\n  p0: &p0 some longer text\n"
            + "".join(f"  p{n + 1}: &p{n + 1} [{f'*p{n},' * 9}]\n" for n in range(9)),
            "over 1 MiB with its aliases expanded",
        ),
        (QUERY + "".join(f"  q{n}: {{datasource: db, sql: x}}\n" for n in range(500)), "501 nodes"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_bad_plan_is_refused_with_its_place_and_cause(text, message):
    with pytest.raises(ConfigError, match=f"^plan.yaml.*{message}"):
        parse_plan(text.encode(), "plan.yaml")


def test_a_plan_reads_the_same_however_it_was_saved():
    text = "parameters: {name: é😀, a: no, b: on, c: 10}\n"
    text += "sub_queries:\n  a:\n    datasource: db\n    sql: |\n      SELECT\n      1\n"
    clean = parse_plan(text.encode())
    assert clean.parameters == {"name": "é😀", "a": "no", "b": "on", "c": 10}
    as_json = json.dumps(clean.document.data, indent="\t")
    for variant in ("\ufeff" + text, text.replace("\n", "\r\n"), f"\n\n---\n{text}\n\n", as_json):
        assert parse_plan(variant.encode()).model_dump() == clean.model_dump()
    with pytest.raises(ConfigError, match="Save it as UTF-8"):
        parse_plan(text.encode("utf-16"))


def test_anchors_merge_and_ctes_are_no_inputs():
    plan = parse_plan(
        b"""
sub_queries:
  a: &base {datasource: db, sql: SELECT 1}
  b: {<<: *base, sql: SELECT 2}
  c: *base
combine:
  d: {sql: "WITH c AS (SELECT * FROM a) SELECT * FROM c JOIN b USING (k)"}
"""
    )
    assert (plan.sub_queries["b"].datasource, plan.sub_queries["b"].sql) == ("db", "SELECT 2")
    assert (plan.terminals(), plan.upstream_sub_queries("d")) == (["c", "d"], {"a", "b"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("tenants: {a: }", "datasources: this key is required"),
        ("tenants: [a]\ndatasources:", "line 1: tenants: must be a mapping"),
        ("tenants: {a/b: }\ndatasources:", "not a valid tenant name"),
        ("tenants:\n  a:\n  A:\ndatasources:", "line 3: tenants.A: differs from 'a' only in case"),
        ("tenants:\ndatasources:\n  db: {uri: 'x://u:hunter2@h'}", "line 3: .*Did you mean 'url'"),
        ("tenants:\ndatasources:\n  db: {url: x, writable: yes}", "must be true or false"),
        ("tenants:\ndatasources:\n  db: {url: x, base_url: y}", "exactly one of"),
        ("tenants: {acme: }\ndatasources:\n  db: {url: x, tenants: [acm]}", "Did you mean 'acme'"),
        ("tenants: {a: {datasources: {bd: {url: x}}}}\ndatasources: {db: {url: x}}", "no such shared datasource"),
        ("tenants:\ndatasources:\n  db:\n    url: x://u:hunter2@h: oops", "line 4: not valid YAML"),
        ("tenants:\ndatasources:\nstorage: {path: '${env:NOT_SET_ANYWHERE}'}", "NOT_SET_ANYWHERE is not set"),
    ],
)
def test_a_bad_config_is_refused_without_echoing_secrets(tmp_path, text, message):
    with pytest.raises(ConfigError, match=f"^nl2sql.yaml.*{message}") as raised:
        project_of(tmp_path, text)
    assert "hunter2" not in str(raised.value)


def test_a_tenants_settings_lie_over_the_shared_ones(tmp_path, monkeypatch):
    (tmp_path / ".env").write_text("\ufeffKEY=from-file\r\nOWN='a$b'\r\n")
    project = project_of(
        tmp_path,
        """
tenants:
  007:
  moved: {datasources: {api: {base_url: "http://${env:OWN}"}}}
  keyed: {datasources: {api: {headers: {authorization: own}}, db: {url: "${env:MISSING}"}}}
datasources:
  api: {base_url: "http://shared", headers: {Authorization: "${env:KEY}", X: y}, max_rows: 5}
  db: {url: x, tenants: [keyed]}
""",
    )

    def api(tenant):
        settings = datasource_of_tenant(project, tenant, "api").settings
        return settings.base_url, settings.headers, settings.max_rows

    assert api("007") == ("http://shared", {"Authorization": "from-file", "X": "y"}, 5)
    assert api("moved") == ("http://a$b", {}, 5)
    assert api("keyed") == ("http://shared", {"authorization": "own", "X": "y"}, 5)
    monkeypatch.setenv("KEY", "from-process")
    assert api("007")[1]["Authorization"] == "from-process"
    assert project.datasource_settings("moved", "db") is None
    with pytest.raises(ConfigError, match=r"line 5: tenants.keyed.datasources.db.url: .*MISSING is not set"):
        datasource_of_tenant(project, "keyed", "db")


def test_plan_files(tmp_path):
    write_project(tmp_path, {"one": QUERY, "two": QUERY, "bad-name": QUERY})
    (tmp_path / "plans" / "TWO.YML").write_text(QUERY)
    project = Project(tmp_path)
    assert project.plan("one").name == "one"
    for name, message in (("on", "Did you mean 'one'"), ("two", "same plan name"), ("bad-name", "Rename the file")):
        with pytest.raises(ConfigError, match=message):
            project.plan(name)


def resolved(default, given):
    plan = parse_plan((QUERY + dump_yaml({"parameters": {"p": default}})).encode())
    return resolve_parameters(plan, {"p": given}, {})["p"]


@pytest.mark.parametrize(
    ("default", "given", "expected"),
    [
        (date(2024, 1, 1), "2025-1-5", date(2025, 1, 5)),
        (date(2024, 1, 1), "2025/01/05", date(2025, 1, 5)),
        (datetime(2024, 1, 1, 1), date(2025, 1, 5), datetime(2025, 1, 5)),
        (1, "9007199254740993", 2**53 + 1),
        (0.5, "2", 2.0),
        (0.5, "0.12345678901234567890", Decimal("0.12345678901234567890")),
        (False, "TRUE", True),
        ("x", "007", "007"),
        (None, "7", "7"),
        ([1], "1, 2", [1, 2]),
        (["x"], "[007, 'a,b']", ["007", "a,b"]),
        ([date(2024, 1, 1)], ["2025-01-05"], [date(2025, 1, 5)]),
        ([1], "", []),
    ],
)
def test_a_value_is_read_as_its_defaults_type_and_survives_being_recorded(default, given, expected):
    value = decode_parameters(encode_parameters({"p": resolved(default, given)}))["p"]
    assert (value, type(value)) == (expected, type(expected))


@pytest.mark.parametrize(
    ("default", "given"),
    [(date(2024, 1, 1), "01/02/2025"), (1, "1.5"), (1, 1.5), (0.5, "1,5"), (True, "ja"), ("", [1])],
)
def test_an_ambiguous_or_unfit_value_is_refused(default, given):
    with pytest.raises(ConfigError, match="The parameter 'p' must be"):
        resolved(default, given)


def test_a_run_cannot_override_or_invent_parameters():
    plan = parse_plan((QUERY + "parameters: {region: US, since: 1}").encode())
    assert resolve_parameters(plan, {}, {"region": "EU"}) == {"region": "EU", "since": 1}
    for name, message in (("region", "fixed for this tenant"), ("tenant_id", "always"), ("sinse", "mean 'since'")):
        with pytest.raises(ConfigError, match=message):
            resolve_parameters(plan, {name: "x"}, {"region": "EU"})


@pytest.mark.parametrize(
    ("dialect", "sql"),
    [
        ("postgres", "DELETE FROM t"),
        ("postgres", "SELECT 1; SELECT 2"),
        ("postgres", "WITH gone AS (DELETE FROM t RETURNING *) SELECT * FROM gone"),
        ("postgres", "SELECT * INTO copy FROM t"),
        ("postgres", "SELECT 'open"),
        ("postgres", " -- nothing\n;"),
        ("sqlite", "WITH a AS (SELECT 1) UPDATE t SET x = 1"),
        ("sqlite", "VACUUM INTO 'copy.db'"),
        ("sqlite", "ATTACH 'other.db' AS other"),
        ("mysql", "SELECT 1 INTO OUTFILE 'out.txt'"),
        ("mysql", "SELECT 1 /*!50000 INTO OUTFILE 'out.txt' */"),
    ],
)
def test_only_one_read_is_a_statement(dialect, sql):
    with pytest.raises(ConfigError):
        Statement(sql, dialect)


def test_sql_that_the_parser_does_not_know_is_still_a_statement():
    statement = Statement(
        "SELECT xmlexists('//a;' PASSING BY VALUE x) FROM ROWS FROM (f(:n)) WITH ORDINALITY t ^^ ;", "postgres"
    )
    assert (statement.tree, statement.parameter_names) == (None, ["n"])
