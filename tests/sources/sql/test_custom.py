import threading

import pyarrow as pa
import pytest

from nl2sql_assets import ConfigError, ConnectionLost, SourceError
from tests.support.extracting import extract, stored_files

NEVER = threading.Event()


class OnlyExecute:
    def __init__(self, rows):
        self.rows = rows

    def execute(self, sql, parameters):
        return pa.table({"n": pa.array(range(self.rows), pa.int32()), "x": [parameters["x"]] * self.rows})


class Batched:
    def __init__(self, then=None):
        self.then = then

    def execute(self, sql, parameters):
        raise AssertionError("execute_batches comes first")

    def execute_batches(self, sql, parameters, batch_size):
        yield pa.record_batch({"n": [batch_size]})
        if self.then == "stall":
            NEVER.wait(5)
        elif self.then:
            raise {"fail": KeyError, "disconnect": ConnectionResetError}[self.then]("a secret value")
        yield pa.record_batch({"n": [0.5]})


class NoArrow:
    def execute(self, sql, parameters):
        return [(1,)]


@pytest.fixture
def read(tmp_path):
    def read(cls, options=None, **keywords):
        adapter = cls if isinstance(cls, str) else f"{__name__}:{cls.__name__}"
        return extract(tmp_path, None, "SELECT :x", {"x": "y"}, adapter=adapter, options=options or {}, **keywords)

    return read


def test_execute_alone_is_enough_and_the_cap_applies(read):
    stored = read(OnlyExecute, {"rows": 3}, cap=2)
    assert (stored.rows, stored.ref.types, stored.ref.truncated) == ([(0, "y"), (1, "y")], ["int", "text"], True)
    assert read(OnlyExecute, {"rows": 0}).ref.columns == ["n", "x"]


def test_batches_that_disagree_meet_under_the_type_rule(read):
    assert read(Batched, batch_size=7).values == [7, 0.5]


@pytest.mark.parametrize(("then", "error"), [("fail", SourceError), ("disconnect", ConnectionLost)])
def test_a_failure_between_batches_names_the_place_and_stores_nothing(read, tmp_path, then, error):
    with pytest.raises(error, match=r"Error at test_custom\.py, line \d+") as raised:
        read(Batched, {"then": then})
    assert "secret" not in str(raised.value)
    assert stored_files(tmp_path) == []


@pytest.mark.parametrize(
    ("adapter", "options", "error", "words"),
    [
        (Batched, {"then": "stall"}, SourceError, "timed out"),
        (Batched, {"nope": 1}, SourceError, "Check its options"),
        (NoArrow, {}, SourceError, "gave a list"),
        ("no_such_module:Adapter", {}, ConfigError, "Cannot import"),
        ("pathlib:Path", {}, ConfigError, "no method execute"),
    ],
)
def test_a_broken_adapter_gets_a_clear_error(read, adapter, options, error, words):
    with pytest.raises(error, match=words):
        read(adapter, options, timeout_seconds=0.5)
