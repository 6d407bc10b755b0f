import pytest

from nl2sql_assets.errors import LimitExceeded
from nl2sql_assets.streaming.stopping import Stop, stoppable
from tests.support.stores import store_from


@pytest.mark.parametrize("kind", ["local", "s3"])
def test_a_stop_ends_a_write_and_leaves_nothing(request, tmp_path, kind):
    store = store_from(tmp_path, request.getfixturevalue("minio").new_bucket() if kind == "s3" else {})
    stop = Stop()

    def chunks():
        yield b"first"
        stop.set(LimitExceeded("too long"))
        yield b"second"

    with stoppable(stop), pytest.raises(LimitExceeded, match="too long"):
        store.write("acme/r1/x", chunks())
    assert [*store.list(""), *store.unfinished("")] == []
