"""An ad-hoc chain on one Celery worker, which a dependent that waited there would block for good."""

import pytest
import redis

from nl2sql_assets import Engine
from tests.support.cluster import Workers
from tests.support.projects import write_project

CHAIN = {
    "sub_queries": {
        "doubled": {"datasource": "db", "sql": "SELECT 2 * n FROM unnest(:ns) n", "inputs": {"ns": "numbers.n"}},
        "numbers": {"datasource": "db", "sql": "SELECT generate_series(1, 2) AS n"},
    }
}


@pytest.mark.slow
def test_a_dependent_waits_outside_the_only_worker(tmp_path, postgres, postgres_server, redis_server, minio):
    redis.Redis.from_url(redis_server.url).flushall()
    instance_url = postgres_server.new_database().url
    project = write_project(
        tmp_path / "launcher",
        datasources={"db": {"url": postgres.url, "max_concurrent": 1}},
        storage={"results": minio.new_bucket()},
        execution={"executor": "celery", "broker_url": redis_server.url, "instance_url": instance_url},
    )
    with Workers(project, tmp_path) as workers, Engine.load(project) as engine:
        workers.start(1)
        outcome = engine.run(CHAIN, tenant="acme")
        assert engine.results("acme").page(outcome.request_id, "doubled").rows == [[2], [4]]
