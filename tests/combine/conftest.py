import polars as pl
import pytest

from nl2sql_assets.combine.graph import combine, combine_errors
from nl2sql_assets.combine.memory import Budget
from nl2sql_assets.project.document import dump_yaml
from nl2sql_assets.project.loading import parse_plan
from nl2sql_assets.storage.artifacts.frames import frame_batches
from tests.support.extracting import store_batches


@pytest.fixture
def combined(tmp_path, request):
    """Runs one combine node over named inputs, and returns what is stored and the node's warnings."""
    (spill_folder := tmp_path / "spill [100%] é").mkdir()
    budget = Budget(40, spill_folder) if getattr(request, "param", None) == "spilled" else None

    def run(node, parameters=None, **inputs):
        sub_queries = {name: {"datasource": "db", "sql": "SELECT 1"} for name in inputs}
        plan = parse_plan(dump_yaml({"sub_queries": sub_queries, "combine": {"out": node}}).encode())
        built = combine(
            plan, {name: pl.DataFrame(rows).lazy() for name, rows in inputs.items()}, parameters or {}, budget
        )
        with combine_errors("out"):
            stored = store_batches(tmp_path, frame_batches(built.nodes["out"].frame))
        stored.notes = built.warnings["out"]
        return stored

    return run
