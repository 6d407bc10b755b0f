import sys

import pytest

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.storage.retention.settings import check_store_settings, max_age_days
from nl2sql_assets.stores import registry
from nl2sql_assets.stores.registry import add_store
from tests.support.stores import FourMethodStore, open_workspace, store_from

PLUGINS = """
from pydantic import BaseModel
from tests.support.stores import FourMethodStore

class Settings(BaseModel):
    label: str
    size: int = 1

class Configured(FourMethodStore):
    config_model, interface_version, slot = Settings, 2, "results"

    @classmethod
    def from_config(cls, cfg, *, folder):
        store = cls()
        store.given = cfg, folder
        return store

class AgeInSettings(Configured):
    class config_model(BaseModel):
        max_age_days: float | None = 5

class AgeInStore(FourMethodStore):
    max_age_days = 4

class AgeAsText(FourMethodStore):
    max_age_days = "4"

class Half:
    def write(self, key, chunks): ...
    def open(self, key): ...

class NoFactory(FourMethodStore):
    config_model = Settings

class NeedsArguments(FourMethodStore):
    def __init__(self, path): ...

class ReturnsNothing(AgeInSettings):
    @classmethod
    def from_config(cls, cfg, *, folder): ...

instance = FourMethodStore()
"""


@pytest.fixture(autouse=True)
def plugins(tmp_path, monkeypatch):
    """An installed package with a module of stores, two entry points, and a module that cannot be imported."""
    site = tmp_path / "site"
    (info := site / "plugin_stores-1.0.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: plugin-stores\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(
        "[nl2sql_assets.stores]\nvault = plugin_stores:Configured\nstale = plugin_stores:Gone\n"
    )
    (site / "plugin_stores.py").write_text(PLUGINS)
    (site / "plugin_broken.py").write_text("1 / 0")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setattr(registry, "_added", {})
    yield
    sys.modules.pop("plugin_stores", None)


@pytest.mark.parametrize("name", ["plugin_stores:Configured", "vault", "added", "${env:STORE}"])
def test_each_way_of_naming_a_store_builds_it_from_its_settings(tmp_path, monkeypatch, name):
    from plugin_stores import Configured, Settings

    add_store("added", Configured)
    monkeypatch.setenv("STORE", "vault")
    monkeypatch.setenv("SIZE", "3")
    store = store_from(tmp_path, {"type": name, "label": "x", "size": "${env:SIZE}"})
    assert store.given == (Settings(label="x", size=3), tmp_path / ".nl2sql")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"type": "locl"}, "type: there is no store 'locl'. Did you mean 'local'"),
        ({"type": "valut"}, "Did you mean 'vault'"),
        ({"type": "stale"}, "type: cannot load plugin_stores:Gone: AttributeError"),
        ({"type": "plugin_missing:Store"}, "type: cannot load .* No module named 'plugin_missing'"),
        ({"type": "plugin_broken:Store"}, "type: cannot load .* ZeroDivisionError"),
        ({"type": "not a name:"}, "type: cannot load"),
        ({"type": "plugin_stores:instance"}, "type: this is not a class"),
        ({"type": "plugin_stores:Half"}, "type: Half has no exists, purge"),
        ({"type": "plugin_stores:NoFactory"}, "type: NoFactory needs both config_model"),
        ({"type": "vault"}, "label: this key is required"),
        ({"type": "vault", "label": "${env:UNSET}", "sise": 2}, "sise: unknown key. Did you mean 'size'"),
        ({"type": "plugin_stores:AgeInStore", "path": "x"}, "path: unknown key"),
        ({"type": "plugin_stores:AgeInStore", "max_age_days": -1}, "max_age_days: must be greater than"),
        ({"max_age_days": "a week"}, "max_age_days: must be a number"),
        ({"max_age": 3}, "Did you mean 'max_age_days'"),
    ],
)
def test_a_wrong_store_is_refused_at_load(tmp_path, settings, message):
    with pytest.raises(ConfigError, match=rf"nl2sql.yaml, line \d+: storage.results.*{message}"):
        check_store_settings(open_workspace(tmp_path, settings))


@pytest.mark.parametrize(
    ("name", "message"),
    [("NeedsArguments", "give it config_model and from_config"), ("ReturnsNothing", "Return the store")],
)
def test_a_store_that_cannot_be_built_says_why(tmp_path, name, message):
    with pytest.raises(ConfigError, match=message):
        store_from(tmp_path, {"type": f"plugin_stores:{name}"})


def test_a_secret_is_needed_only_when_the_store_is(tmp_path):
    workspace = open_workspace(tmp_path, {"type": "vault", "label": "${env:UNSET}"})
    check_store_settings(workspace)
    with pytest.raises(ConfigError, match="UNSET is not set"):
        workspace.reader("acme")


def test_add_store_refuses_what_could_never_work():
    with pytest.raises(ConfigError, match="built-in"):
        add_store("local", FourMethodStore)
    with pytest.raises(ConfigError, match="dict has no write, open, exists, purge"):
        add_store("mine", dict)


@pytest.mark.parametrize(
    ("settings", "age"),
    [
        ({}, 7),
        ({"max_age_days": None}, None),
        ({"type": "vault", "label": "x"}, None),
        ({"type": "vault", "label": "x", "max_age_days": 2}, 2),
        ({"type": "plugin_stores:AgeInSettings"}, 5),
        ({"type": "plugin_stores:AgeInSettings", "max_age_days": None}, None),
        ({"type": "plugin_stores:AgeInStore"}, 4),
        ({"type": "plugin_stores:AgeInStore", "max_age_days": 0}, 0),
    ],
)
def test_a_stores_age_is_found_wherever_it_is_held(tmp_path, settings, age):
    assert max_age_days(open_workspace(tmp_path, settings), "acme") == age


def test_an_age_that_is_no_number_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="max_age_days is '4'"):
        max_age_days(open_workspace(tmp_path, {"type": "plugin_stores:AgeAsText"}), "acme")
