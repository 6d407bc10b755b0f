from contextlib import nullcontext
from itertools import count
from types import SimpleNamespace

import pytest

from nl2sql_assets.combine import graph, polars_nodes, run
from nl2sql_assets.combine.frames.memory import Budget
from tests.support.combining import combine, result_of


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"it's [100%] é={number}" for number in count())


@pytest.fixture
def combined(folders, request, monkeypatch):
    """Runs one combine node over named inputs, and returns what is stored and the node's warnings."""
    if getattr(request, "param", None) == "spilled":
        # In this process, for a budget far below the megabyte that can be configured.
        worker = SimpleNamespace(pid=0, held_bytes=int, call=lambda _, *arguments, watch: graph.run(*arguments))
        monkeypatch.setattr(run, "_prepared_worker", lambda _: nullcontext(worker))
        monkeypatch.setattr(polars_nodes, "memory_budget", lambda _, folder: nullcontext(Budget(40, folder)))

    def one_node(node, parameters=None, **inputs):
        return result_of(combine(next(folders), {"out": node}, inputs, parameters=parameters))

    return one_node
