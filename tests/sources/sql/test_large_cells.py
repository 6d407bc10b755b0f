"""What is held at once is bounded in bytes, and not only in rows."""

import pytest

from nl2sql_assets.sources.sql.adapter import SqlAlchemyAdapter
from tests.support.extracting import datasource_at

SMALL, LARGE, CELL_BYTES = 2500, 300, 100_000
SIZE = f"CASE WHEN i > {SMALL} THEN {CELL_BYTES} ELSE 2 END"
QUERIES = {
    "postgresql": f"SELECT i, repeat('x', {SIZE}) FROM generate_series(1, {SMALL + LARGE}) i",
    "mysql": f"SELECT i, repeat('x', {SIZE}) FROM (SELECT seq AS i FROM seq_1_to_{SMALL + LARGE}) n",
    "sqlite": f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {SMALL + LARGE}) "
    f"SELECT i, hex(zeroblob({SIZE} / 2)) FROM n",
}


@pytest.mark.parametrize("fast_path", [True, False])
def test_large_cells_that_begin_late_come_in_small_batches(database, tmp_path, fast_path):
    adapter = SqlAlchemyAdapter(datasource_at(tmp_path, database.url, fast_path=fast_path))
    batches = list(adapter.execute_batches(QUERIES[database.kind], {}, 10_000))
    assert [number for batch in batches for number in batch[0].to_pylist()] == list(range(1, SMALL + LARGE + 1))
    assert sum(batch.nbytes for batch in batches) > LARGE * CELL_BYTES
    assert max(batch.nbytes for batch in batches) < 12_000_000
