"""A sub-folder as one table."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets import Engine
from nl2sql_assets.errors import Nl2sqlError
from tests.support.projects import write_project


def write(folder, name, rows):
    path = folder / "lake" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(rows) if isinstance(rows, str) else pq.write_table(pa.table(rows), path)
    return path


def answer(folder, sql, tenant="acme", entry=None, **config):
    tables = {"*": {"shared": True}, **({"sales": entry} if entry else {})}
    config.setdefault("datasources", {"lake": {"files": "lake", "tables": tables}})
    with Engine.load(write_project(folder, **config)) as engine:
        page = engine.run({"sql": sql}, tenant=tenant).terminal_results["answer"]
    return page.rows


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_filter_on_one_of_a_thousand_partitions_opens_only_its_files(tmp_path, suffix):
    for day in range(1000):
        write(tmp_path, f"sales/day={day}/part.{suffix}", '\0"not to be opened')
    for name, amount in (("part", 1), ("other", 2)):
        write(
            tmp_path,
            f"sales/day=500/{name}.{suffix}",
            f"amount\n{amount}\n" if suffix == "csv" else {"amount": [amount]},
        )
    assert answer(tmp_path, "SELECT day, sum(amount) FROM lake.sales s WHERE s.day = 499 + 1 GROUP BY 1") == [[500, 3]]
    with pytest.raises(Nl2sqlError, match="day=501"):
        answer(tmp_path, "SELECT sum(amount) FROM lake.sales WHERE day BETWEEN 500 AND 501")


def test_it_is_the_same_on_s3(tmp_path, minio):
    store = minio.new_bucket() | {"prefix": "results"}
    rows = write(tmp_path, "rows.parquet", {"amount": [1, 2]}).read_bytes()
    for day in range(1, 29):
        key = f"sales/day=2025-02-{day:02}/part.parquet"
        minio.client.put_object(Bucket=store["bucket"], Key=key, Body=rows if day == 7 else b"not to be opened")
    config = {"datasources": {"lake": {"files": f"s3://{store['bucket']}"}}, "storage": {"results": store}}
    assert answer(tmp_path, "SELECT sum(amount), max(day) FROM lake.sales WHERE day = '2025-02-07'", **config) == [
        [3, "2025-02-07"]
    ]
    with pytest.raises(Nl2sqlError, match=r"no table 'lake.results'"):
        answer(tmp_path, "FROM lake.results", **config)


def test_columns_go_by_name_and_a_column_has_one_type(tmp_path):
    write(tmp_path, "sales/year=2024/month=07/a.csv", "id;amount\n1;9\n2;1\nTotal;10\n")
    write(tmp_path, "sales/year=2025/month=__HIVE_DEFAULT_PARTITION__/a.csv", "Amount,ID,note\n1.25,3,new\n")
    write(tmp_path, "sales/_temporary/a.csv", "id\n99\n")
    write(tmp_path, "sales/_SUCCESS", "")
    rows = [[1, "9.00", None, 2024, 7], [2, "1.00", None, 2024, 7], [3, "1.25", "new", 2025, None]]
    assert answer(tmp_path, "FROM lake.sales") == rows
    write(tmp_path, "events/kind=a%2Fb/1.parquet", {"n": pa.array([1], pa.int8()), "kind": ["stale"]})
    write(tmp_path, "events/kind=c/1.parquet", {"extra": [True], "N": [2**40]})
    assert answer(tmp_path, "SELECT n, kind, extra FROM lake.events") == [[1, "a/b", None], [2**40, "c", True]]
    assert answer(tmp_path, "SELECT count(*) FROM lake.events WHERE kind = 'none'") == [[0]]
    sql = "SELECT count(*) FROM lake.events a LEFT JOIN lake.events b ON b.kind = 'c' WHERE a.kind <> 'c' OR b.n > 0"
    assert answer(tmp_path, sql) == [[2]]


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_where_on_a_partition_gives_each_tenant_its_own(tmp_path, suffix):
    for tenant, amount in (("7", 1), ("07", 2), ("other", "n/a")):
        rows = f"amount,card\n{amount},x\n" if suffix == "csv" else {"amount": [amount], "card": ["x"]}
        write(tmp_path, f"sales/tenant={tenant}/a.{suffix}", rows)
    config = {"entry": {"where": "tenant = :tenant_id", "hide": ["card"]}, "tenants": dict.fromkeys(["7", "07", "new"])}
    assert [answer(tmp_path, "FROM lake.sales", each, **config) for each in config["tenants"]] == [
        [[1, 7]],
        [[2, "07"]],
        [],
    ]


def test_another_tenants_folder_and_the_results_are_no_tables(tmp_path):
    write(tmp_path, "globex/orders.csv", "id\n1\n")
    write(tmp_path, "var/results/a.parquet", {"id": [1]})
    tenants = {"acme": None, "globex": {"datasources": {"lake": {"files": "lake/globex"}}}}
    for name in ("globex", "var"):
        with pytest.raises(Nl2sqlError, match="there is no table"):
            answer(tmp_path, f"FROM lake.{name}", tenants=tenants, storage={"path": "lake/var"})


@pytest.mark.parametrize(
    ("other", "message"), [("_delta_log/0.json", "Delta"), ("b.csv", "both Parquet and CSV"), ("link", "holds a link")]
)
def test_a_folder_whose_rows_would_be_wrong_is_refused(tmp_path, other, message):
    path = write(tmp_path, "sales/a.parquet", {"id": [1]})
    path.with_name("link").symlink_to(tmp_path) if other == "link" else write(tmp_path, f"sales/{other}", "id\n1\n")
    with pytest.raises(Nl2sqlError, match=message):
        answer(tmp_path, "FROM lake.sales")
