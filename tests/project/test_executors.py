import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.runtime import executors
from tests.support.stores import open_workspace

CELERY = {"executor": "celery"}


def test_a_missing_extra_is_installed_from_a_path(tmp_path, monkeypatch):
    monkeypatch.setattr(executors, "find_spec", lambda name: None)
    with pytest.raises(ConfigError, match=r"pip install '\.\[celery\]'"):
        executors.check_execution(open_workspace(tmp_path, execution=CELERY))


def test_celery_refuses_a_local_store_that_a_variable_names(tmp_path, monkeypatch):
    monkeypatch.setenv("STORE", "local")
    with pytest.raises(ConfigError, match="cannot use the local store"):
        executors.check_execution(open_workspace(tmp_path, {"type": "${env:STORE}"}, execution=CELERY))
