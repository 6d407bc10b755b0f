import pytest

from nl2sql_assets import Engine
from tests.support.projects import write_project

OWN = {"where": "tenant = :tenant_id"}


@pytest.fixture
def shop(tmp_path, database):
    """Opens a project over each kind of database in turn, with payments in a folder."""
    database.run(
        "CREATE TABLE customers "
        "(id int PRIMARY KEY, tenant varchar(9), name varchar(30), segment varchar(9), card varchar(9))"
    )
    database.run(
        "CREATE TABLE orders (id int PRIMARY KEY, tenant varchar(9), customer_id int, status varchar(9), "
        "total decimal(8,2), FOREIGN KEY (customer_id) REFERENCES customers (id))"
    )
    database.run(
        "CREATE TABLE items (order_id int, tenant varchar(9), qty int, FOREIGN KEY (order_id) REFERENCES orders (id))"
    )
    database.run("CREATE TABLE invoices (id int PRIMARY KEY, tenant varchar(9), order_id int UNIQUE)")
    database.run(
        "INSERT INTO customers VALUES (1, 'acme', 'Müller GmbH', 'ENT', 'visa'), (2, 'acme', 'Smith', 'SMB', 'visa'), "
        "(3, 'globex', 'Mueller', 'zq7', 'amex')"
    )
    database.run(
        "INSERT INTO orders VALUES (1, 'acme', 1, 'canceled', 10), (2, 'acme', 2, 'paid', 5), "
        "(3, 'globex', 3, 'zq7', 1)"
    )
    database.run("INSERT INTO items VALUES (1, 'acme', 1), (1, 'acme', 2), (2, 'acme', 3)")
    database.run("INSERT INTO invoices VALUES (1, 'acme', 1)")
    (tmp_path / "billing").mkdir()
    (tmp_path / "billing" / "payments.csv").write_text("id,order_id,customer\n1,1,cus_000001\n2,1,cus_000001\n")
    engines = []

    def load(customers=(), payments=(), plans=None, **config):
        tables = {
            "customers": {**OWN, "hide": ["card"], **dict(customers)},
            "orders": OWN,
            "items": OWN,
            "invoices": OWN,
        }
        keys = {"primary_key": "id", "columns": {"order_id": {"references": "app.orders.id"}}}
        datasources = {
            "app": {"url": database.url, "tables": tables, "description": "The shop. */"},
            "billing": {"files": "billing", "tables": {"payments": {"shared": True, **keys, **dict(payments)}}},
        }
        engines.append(Engine.load(write_project(tmp_path, plans, datasources=datasources, **config)))
        return engines[-1]

    yield load
    for engine in engines:
        engine.close()
