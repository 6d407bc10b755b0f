import io
import json
import os
import re
import shutil
import subprocess
from datetime import date
from decimal import Decimal
from pathlib import Path

import fastexcel
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jsonschema import Draft202012Validator

from nl2sql_assets.columns.names import type_name
from nl2sql_assets.service.api import asking as asking_api
from nl2sql_assets.service.api import results as api
from nl2sql_assets.service.viewer import pages as viewer
from nl2sql_assets.storage.artifacts import workbook
from tests.support.projects import write_project
from tests.support.service import publish, serving

VALUES = pa.table(
    {
        "id": [9007199254740993, None],
        "price": pa.array([Decimal("0.00000049"), None], pa.decimal128(38, 8)),
        "ratio": [float("nan"), float("-inf")],
        "day": [date(2025, 1, 31), None],
        "text": ["=1+1", ""],
    }
)
ROWS = [[9007199254740993, "0.00000049", "NaN", "2025-01-31", "=1+1"], [None, None, "-Infinity", None, ""]]
MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "service.md").read_text()
RESULTS = "/api/v1/query/r1/results"


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = write_project(tmp_path_factory.mktemp("data [2025] é"), tenants={"acme": None})
    publish(folder, "acme", "r0", {"none": VALUES[:0]})
    publish(folder, "acme", "r1", {"values": VALUES, "long": pa.table({"n": range(25_000)})})
    with serving(folder) as running:
        yield running


def test_pages_and_downloads_take_the_same_selection(client):
    wanted = "filter.n=gte:100&filter.n=lt:200&search=77&sort=n&order=desc"
    page = client.get(f"{RESULTS}/long?{wanted}").json()
    assert (page["rows"], page["total_rows"], page["truncated"]) == ([[177]], 1, False)
    answer = client.get(f"{RESULTS}/long.csv?{wanted}&bom=true")
    assert (answer.text, answer.headers["X-Truncated"]) == ("\ufeffn\n177\n", "false")
    assert client.get(f"{RESULTS}/long.jsonl?{wanted}").json() == {"n": 177}
    assert pq.read_table(io.BytesIO(client.get(f"{RESULTS}/long.parquet?{wanted}").body)).to_pydict() == {"n": [177]}
    sheet = fastexcel.read_excel(client.get(f"{RESULTS}/long.xlsx?{wanted}").body).load_sheet(0)
    assert sheet.to_arrow().to_pydict() == {"n": [177]}


@pytest.mark.parametrize("extension", ["", ".csv", ".jsonl", ".xlsx", ".parquet"])
def test_a_selection_that_does_not_fit_is_a_422(client, extension):
    for query, told in {"sort=m": "no column 'm'", "filter.n=gt:x": "whole number", "filter.n=7": "OP:VALUE"}.items():
        answer = client.get(f"{RESULTS}/long{extension}?{query}")
        assert answer.status == 422
        assert told in answer.json()["detail"]


def test_too_many_rows_for_a_sheet_are_a_422(client, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_SHEET_ROWS", 10)
    assert [client.get(f"{RESULTS}/long.xlsx?{query}").status for query in ("", "search=1")] == [422, 422]


def test_a_listing_is_narrowed(client):
    counts = {"plan=revenue": 2, "plan=other": 0, "since=2999-01-01": 0, "state=any": 2, "state=failed": 0}
    assert {query: len(client.get(f"/api/v1/requests?{query}").json()["requests"]) for query in counts} == counts
    assert [client.get(f"/api/v1/requests?{query}").status for query in ("since=soon", "state=lost")] == [422, 422]


def test_the_manifest(client):
    answer = client.get(RESULTS)
    assert [(each["node_id"], each["row_count"]) for each in answer.json()["results"]] == [
        ("values", 2),
        ("long", 25_000),
    ]
    assert answer.headers["Cache-Control"] == "no-store"


def test_a_page_keeps_every_value(client):
    assert client.get(f"{RESULTS}/values").json() == {
        "request_id": "r1",
        "result_id": "values",
        "columns": VALUES.column_names,
        "types": [type_name(each) for each in VALUES.schema.types],
        "rows": ROWS,
        "offset": 0,
        "limit": 100,
        "total_rows": 2,
        "next_offset": None,
        "truncated": False,
    }


def test_following_next_offset_gives_each_row_once_in_pages_cut_to_1000(client):
    seen, offset = [], 0
    while offset is not None:
        page = client.get(f"{RESULTS}/long?offset={offset}&limit=5000").json()
        assert page["limit"] == len(page["rows"]) == 1000
        seen += [n for (n,) in page["rows"]]
        offset = page["next_offset"]
    assert seen == list(range(25_000))
    assert client.get(f"{RESULTS}/long?offset={10**30}").json()["rows"] == []


@pytest.mark.parametrize("query", ["offset=-1", "limit=-1", "offset=1.5", "limit=many"])
def test_a_bad_parameter_is_named(client, query):
    answer = client.get(f"{RESULTS}/long?{query}")
    assert answer.status == 422
    assert answer.json()["detail"].startswith(query.partition("=")[0] + ": ")


def test_csv_is_an_attachment_that_guards_formulas_unless_raw(client):
    answer = client.get(f"{RESULTS}/values.csv")
    assert answer.headers["Content-Type"] == "text/csv; charset=utf-8"
    assert answer.headers["Content-Disposition"] == 'attachment; filename="values.csv"'
    assert answer.text.splitlines()[:2] == [
        "id,price,ratio,day,text",
        "9007199254740993,0.00000049,NaN,2025-01-31,'=1+1",
    ]
    assert ",=1+1\n" in client.get(f"{RESULTS}/values.csv?raw=true").text
    assert client.get(f"{RESULTS}/long.csv").text.split() == ["n", *map(str, range(25_000))]


def test_jsonl_and_parquet(client):
    lines = client.get(f"{RESULTS}/values.jsonl").text.splitlines()
    assert [list(json.loads(line).values()) for line in lines] == ROWS
    stored = pq.read_table(io.BytesIO(client.get(f"{RESULTS}/values.parquet").body))
    assert stored.drop_columns("ratio") == VALUES.drop_columns("ratio")


def test_a_result_with_no_rows_downloads(client):
    assert client.get("/api/v1/query/r0/results/none.csv").text == "id,price,ratio,day,text\n"
    answer = client.get("/api/v1/query/r0/results/none.jsonl")
    assert (answer.status, answer.body) == (200, b"")


def test_requests_are_paged_newest_first(client):
    first = client.get("/api/v1/requests?limit=1").json()
    second = client.get(f"/api/v1/requests?limit=1&offset={first['next_offset']}").json()
    assert [entry["request_id"] for entry in first["requests"] + second["requests"]] == ["r1", "r0"]
    assert second["next_offset"] is None


@pytest.mark.parametrize(
    ("route", "target"),
    [
        ("/health", "/health"),
        ("/api/v1/requests", "/api/v1/requests"),
        ("/api/v1/query/{request_id}/results", RESULTS),
        ("/api/v1/query/{request_id}/results", "/api/v1/query/nothing/results"),
        ("/api/v1/query/{request_id}/results/{result_id}", f"{RESULTS}/values"),
        ("/api/v1/query/{request_id}/results/{result_id}", f"{RESULTS}/values?limit=x"),
    ],
)
def test_answers_match_the_openapi_document(client, route, target):
    document, answer = client.get("/openapi.json").json(), client.get(target)
    schema = document["paths"][route]["get"]["responses"][str(answer.status)]["content"]["application/json"]["schema"]
    assert "$ref" in schema
    Draft202012Validator({**schema, "components": document["components"]}).validate(answer.json())


def test_every_route_is_in_the_openapi_document_and_the_manual(client):
    document = client.get("/openapi.json").json()
    reading = set(document["paths"]) - {route.path for route in asking_api.router.routes}
    assert reading == {"/health", "/ready", *(route.path for route in api.router.routes)}
    assert document["security"] == [{"bearer": []}, {"basic": []}]
    for route in [*reading, *(route.path for route in viewer.router.routes), "/openapi.json", "/docs"]:
        assert f"`{route}`" in MANUAL


@pytest.mark.skipif(not shutil.which("curl"), reason="curl is not installed")
def test_the_manuals_config_and_calls(tmp_path, serve):
    (tmp_path / "nl2sql.yaml").write_text(re.search("```yaml\n(.*?)```", MANUAL, re.DOTALL)[1] + "datasources:")
    (tmp_path / ".env").write_text("ACME_TOKEN=one\nGLOBEX_TOKEN=two\n")
    publish(tmp_path, "acme", "r1", {"top_genres": pa.table({"genre": ["Jazz"]})})
    calls = "\n".join(re.findall("^curl .*", MANUAL, re.MULTILINE)).replace(
        "http://127.0.0.1:8000", serve(tmp_path).url
    )
    environment = {"PATH": os.environ["PATH"], "ACME_TOKEN": "one"}
    done = subprocess.run(["sh", "-ec", calls], env=environment, capture_output=True, text=True, check=True)
    assert '"rows":[["Jazz"]]' in done.stdout
    assert done.stdout.endswith("genre\nJazz\n")


def test_damage_is_503_with_the_cause_in_the_log_only(tmp_path, serve, caplog):
    write_project(tmp_path, tenants={"acme": None})
    file = publish(tmp_path, "acme", "r1", {"values": VALUES})["values"]
    file.write_bytes(file.read_bytes()[:-9])
    client = serve(tmp_path)
    for target in (*(f"{RESULTS}/values{end}" for end in ("", ".csv", ".jsonl", ".parquet")), "/requests/r1/values"):
        answer = client.get(target)
        assert (answer.status, "acme/r1" in answer.text) == (503, False)
    assert "acme/r1/result_values.parquet is damaged" in caplog.text

    file.with_name("manifest.json").write_text("{")
    (entry,) = client.get("/api/v1/requests").json()["requests"]
    assert entry["error"].startswith("Its manifest cannot be read")
    assert "unreadable" in client.get("/").text
