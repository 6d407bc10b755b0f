import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.document import parse_document
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.json_schema import config_schema, plan_schema, schema_files
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.project.parameters import as_json
from nl2sql_assets.stores.registry import build_store

ROOT = Path(__file__).parents[2]
CONFIG, PLAN = config_schema(), plan_schema()
BASE = "tenants:\n  acme:\ndatasources:\n"
QUERY = "sub_queries: {q: {datasource: db, sql: SELECT 1}}\n"


def data_of(text):
    return as_json(parse_document(text.encode(), "the example", 1 << 20).data)


def faults(schema, data):
    return [error.message for error in Draft202012Validator(schema).iter_errors(data)]


def loads(load, *arguments):
    try:
        load(*arguments)
    except ConfigError:
        return False
    return True


def sub_query(keys):
    return f"sub_queries: {{q: {{datasource: db, {keys}}}}}"


@pytest.mark.parametrize("name", ["nl2sql.schema.json", "plan.schema.json"])
def test_the_checked_in_schema_is_current(name):
    written = (ROOT / "schemas" / name).read_text()
    assert written == schema_files()[name], "Run: python -m nl2sql_assets.project.json_schema schemas"


@pytest.mark.parametrize("schema", [CONFIG, PLAN], ids=["config", "plan"])
def test_the_schema_is_valid(schema):
    Draft202012Validator.check_schema(schema)


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (BASE, True),
        (BASE + "storage:\nresults:\nexecution:\n", True),
        (BASE + "storage: {results: }", True),
        (BASE + "storage: {results: {max_age_days: null}}", True),
        (BASE + "storage: {results: {type: s3, bucket: results, max_age_days: 0.5}}", True),
        (BASE + "  api: {base_url: 'http://127.0.0.1', headers: {X-Version: 2}, max_rows: '${env:CAP}'}", True),
        ("tenants: {007: {token: 12345, parameters: {since: 2024-01-01}}}\ndatasources: {}", True),
        ("tenants:\n  acme:\n", False),
        ("tenants: {v1.2: }\ndatasources:", False),
        ("tenants: {acme: {max_age: 3}}\ndatasources:", False),
        ("tenants: {acme: {parameters: {tenant_id: x}}}\ndatasources:", False),
        (BASE + "  db: {url: 'sqlite://', max_rows: -1}", False),
        (BASE + "  db: {url: 'sqlite://', max_rows: many}", False),
        (BASE + "  db: {url: 'sqlite://', timeout_seconds: 0}", False),
        (BASE + "  db: {url: 'sqlite://', writable: yes}", False),
        (BASE + "execution: {executor: threads}", False),
        (BASE + "storage: {results: {bucket: results}}", False),
        (BASE + "storage: {results: {type: s3}}", False),
    ],
)
def test_the_config_schema_agrees_with_the_loader(tmp_path, text, valid):
    (tmp_path / "nl2sql.yaml").write_text(text)
    (tmp_path / ".env").write_text("CAP=5")
    assert loads(lambda: build_store(Project(tmp_path))) == valid
    assert (not faults(CONFIG, data_of(text))) == valid


def test_a_custom_store_may_have_any_settings():
    assert not faults(CONFIG, data_of(BASE + "storage: {results: {type: 'pkg:Store', anything: [1]}}"))


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (QUERY + "parameters:\ncombine:\n", True),
        (sub_query("sql: SELECT 1, http: null, schema_version: 3, types: {a: 'decimal(12, 2)'}"), True),
        (sub_query("sql: SELECT 1, sink: {datasource: db, table: t, mode: upsert, key: id}"), True),
        (sub_query("http: {path: /, params: }, case: [{when: true, then: [{retry: {path: /next}}]}]"), True),
        (QUERY + "combine: {a: {join: {left: q, right: q, keys: [id], validate: '1:1'}}}", True),
        (QUERY + "combine: {a: {compare: {left: q, right: q, keys: {id: key}}}}", True),
        ("sub_queries: {}", False),
        (QUERY + "descripton: x", False),
        (QUERY.replace("q:", "result_q:"), False),
        (QUERY.replace("q:", "a-b:"), False),
        (sub_query("max_rows: 1"), False),
        (sub_query("sql: SELECT 1, http: {path: /}"), False),
        (sub_query("sql: SELECT 1, max_rows: -1"), False),
        (sub_query("sql: SELECT 1, types: {a: money}"), False),
        (sub_query("http: {path: /}, paginate: {type: scroll}"), False),
        (sub_query("http: {path: /}, case: [{when: true, then: [{fail: x, vars: {a: 1}}]}]"), False),
        (QUERY + "combine: {a: {union: [q], sql: SELECT * FROM q}}", False),
        (QUERY + "combine: {a: {join: {left: q, right: q, keys: [id], how: outer}}}", False),
    ],
)
def test_the_plan_schema_agrees_with_the_loader(text, valid):
    assert loads(parse_plan, text.encode()) == valid
    assert (not faults(PLAN, data_of(text))) == valid


def test_the_files_that_the_package_ships_are_valid():
    files = sorted((ROOT / "nl2sql_assets" / "demo").rglob("*.yaml"))
    assert {"nl2sql.yaml"} < {file.name for file in files}
    for file in files:
        assert faults(CONFIG if file.name == "nl2sql.yaml" else PLAN, data_of(file.read_text())) == [], file


def test_the_manuals_examples_are_valid():
    checked = set()
    for page in (ROOT / "README.md", *(ROOT / "docs").rglob("*.md")):
        for block in re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE):
            data = data_of(block)
            # An example may show just some sections of a file.
            schemas = [each for each in (CONFIG, PLAN) if set(data or ()) & set(each["properties"]) - {"tenants"}]
            for schema in schemas or ([CONFIG] if "tenants" in (data or ()) else []):
                assert faults({**schema, "required": []}, data) == [], (page.name, block)
                checked.add(schema["title"])
    assert len(checked) == 2
