"""Files that tenants share."""

import json
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from nl2sql_assets.errors import SourceError

FORMATS = ["csv", "jsonl", "xlsx"]


def share(uploads, where, suffix, rows, tenant="acme", **parameters):
    tenants = {tenant: {"parameters": parameters}, "globex": None}
    uploads.configure({"tenants": tenants}, files="uploads/acme", tables={"t": {"where": where}})
    records = [dict(zip(rows[0], row, strict=True)) for row in rows[1:]]
    if suffix == "xlsx":
        uploads.put_workbook("t.xlsx", Sheet=rows)
    elif suffix == "parquet":
        pq.write_table(pa.Table.from_pylist(records), uploads.path("t.parquet"))
    elif suffix == "jsonl":
        uploads.put("t.jsonl", "\n".join(map(json.dumps, records)))
    else:
        uploads.put("t.csv", "\n".join(",".join(map(str, row)) for row in rows))


@pytest.mark.parametrize("suffix", [*FORMATS, "parquet"])
@pytest.mark.parametrize(
    "where",
    [
        "org = :tenant_id",
        ":tenant_id = t.org OR id < 0",
        "org IN (:tenant_id, NULL)",
        "NOT org <> :tenant_id",
        "coalesce(org, 1) = CAST(:tenant_id AS INTEGER)",
        "(org, 1) = (:tenant_id, 1)",
        "id IN (SELECT other.id FROM t AS other WHERE other.org IN :tenant_id)",
    ],
)
def test_07_is_not_7(uploads, where, suffix):
    for tenant, rows in {"7": [(1,)], "07": [], "acme": []}.items():
        share(uploads, where, suffix, [("id", "org"), (1, 7), (2, 0)], tenant)
        assert uploads.read("SELECT id FROM t", tenant=tenant).rows == rows


def test_a_number_meets_text_by_its_spelling(uploads):
    share(uploads, "org = :org OR false", "csv", [("id", "org"), (1, "7"), (2, "07"), (3, "acme")], org=7)
    assert uploads.read("SELECT id FROM t").rows == [(1,)]


def test_ids_that_were_written_as_floats_still_match(uploads):
    share(uploads, "org = :org", "csv", [("id", "org"), (1, "7.0"), (2, "8.0"), (3, "7.5")], org=7)
    assert uploads.read("SELECT id FROM t").rows == [(1,)]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    "where", ["tenant = :tenant_id", "tenant = :tenant_id AND amount > 0", "lower(tenant) = :tenant_id OR false"]
)
@pytest.mark.parametrize("others", ["n/a", 1.2345, "#N/A"])
def test_another_tenants_cell_sways_no_type_and_raises_no_warning(uploads, where, suffix, others):
    share(uploads, where, suffix, [("tenant", "amount"), ("acme", 9), ("globex", others), ("acme", 100), ("Total", 3)])
    found = uploads.read("SELECT max(amount) AS most FROM t")
    assert (found.rows, found.types, found.warnings) == ([(100,)], {"most": "int"}, [])


def test_nor_does_an_own_row_that_is_not_to_be_seen(uploads):
    rows = [("tenant", "state", "amount"), ("acme", "draft", "n/a"), ("acme", "sent", 9), ("acme", "sent", 100)]
    share(uploads, "tenant = :tenant_id AND state = 'sent'", "csv", rows)
    assert uploads.read("SELECT amount FROM t").rows == [(9,), (100,)]


def test_a_wide_decimal_is_typed_by_the_tenants_values(uploads):
    rows = [("tenant", "amount"), ("acme", Decimal("1.5")), ("globex", Decimal(10**50))]
    share(uploads, "tenant = :tenant_id", "parquet", rows)
    assert uploads.read("SELECT amount + 1 FROM t").rows == [(Decimal("2.5"),)]


def test_a_key_of_another_tenants_record_is_no_column(uploads):
    share(uploads, "tenant = :tenant_id AND deleted IS NULL", "jsonl", [("tenant",)])
    records = [{"tenant": "acme", "n": 1}, {"tenant": "globex", "n": 2, "merger_with": "x", "deleted": True}]
    uploads.put("t.jsonl", "\n".join(map(json.dumps, records)))
    assert uploads.read().rows == [("acme", 1, None)]
    with pytest.raises(SourceError, match="merger_with"):
        uploads.read("SELECT merger_with FROM t")


@pytest.mark.parametrize("suffix", FORMATS)
def test_a_tenant_with_no_rows_gets_an_empty_answer(uploads, suffix):
    share(
        uploads,
        "tenant = :tenant_id AND amount > 0",
        suffix,
        [("tenant", "amount", "day"), ("globex", 9, "2025-01-01")],
    )
    sql = "SELECT count(*), sum(amount) FROM t WHERE lower(tenant) <> '' AND day >= DATE '2024-01-01' AND amount > 1"
    assert uploads.read(sql).rows == [(0, None)]


@pytest.mark.parametrize(("restricted", "other"), [("sales", "sales__old"), ("sales__old", "sales")])
def test_the_star_covers_no_other_sheet_of_a_restricted_workbook(uploads, restricted, other):
    rows = [("tenant", "n"), ("acme", 1), ("globex", 2)]
    uploads.put_workbook("sales.xlsx", new=rows, old=rows)
    uploads.put_workbook("prices.xlsx", new=rows, old=rows)
    uploads.configure(
        files="uploads/acme", tables={restricted: {"where": "tenant = :tenant_id"}, "*": {"shared": True}}
    )
    assert uploads.read(f"FROM {restricted}").rows == [("acme", 1)]
    assert len(uploads.read("FROM prices__old").rows) == 2
    with pytest.raises(SourceError, match=f"no table '{other}'"):
        uploads.read(f"FROM {other}")
