from itertools import count

import pytest

from tests.support.combining import combine, result_of


@pytest.fixture
def folders(tmp_path):
    return (tmp_path / f"it's [100%] é={number}" for number in count())


@pytest.fixture
def combined(folders):
    """Runs one combine node over named inputs, and returns what is stored and the node's warnings."""

    def one_node(node, parameters=None, time_zone="UTC", **inputs):
        return result_of(combine(next(folders), {"out": node}, inputs, parameters=parameters, time_zone=time_zone))

    return one_node
