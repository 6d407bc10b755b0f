import pytest

from nl2sql_assets.demo.api import demo_api
from nl2sql_assets.errors import ConfigError, SourceError
from tests.support.api import Reader


def shipments(port, folder, tenant):
    http = {"path": "/v1/shipments", "params": {"tenant": tenant}, "records": "data"}
    paginate = {"type": "page", "param": "page", "has_more": "paging.hasMore"}
    return Reader(f"http://127.0.0.1:{port}", folder)(http=http, paginate=paginate)


@pytest.mark.parametrize(("tenant", "first", "last"), [("acme", 1, 400), ("globex", 401, 700), ("initech", 701, 900)])
def test_most_of_a_tenants_orders_are_shipped_once(tmp_path, tenant, first, last):
    with demo_api(0) as port:
        table = shipments(port, tmp_path, tenant)
    orders = table["order_id"].to_pylist()
    assert table.column_names == ["order_id", "carrier", "days_in_transit", "cost"]
    assert set(orders) < set(range(first, last + 1))
    assert len(set(orders)) == len(orders) > (last - first) / 2


def test_an_unknown_tenant_and_a_taken_port(tmp_path):
    with demo_api(0) as port:
        with pytest.raises(SourceError, match="400"):
            shipments(port, tmp_path, "nobody")
        with pytest.raises(ConfigError, match=f"port {port}"), demo_api(port):
            pass
