import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from nl2sql_assets import ConfigError, Engine, ResultNotFound, errors
from nl2sql_assets.service.api import asking as asking_api
from tests.support.asking import GATED, ORDERS, rows_of, write_shop
from tests.support.projects import cli, cli_json

MANUAL = (Path(__file__).parents[2] / "docs" / "reference" / "asking.md").read_text()


@pytest.fixture
def folder(tmp_path, shop):
    """With runs off, which only concerns HTTP and MCP."""
    return write_shop(tmp_path, shop.url, {"runs": "none"})


def test_an_engine_checks_submits_follows_and_cancels(folder, gate):
    with Engine.load(folder) as engine:
        assert engine.check(ORDERS, tenant="acme").ok
        with ThreadPoolExecutor(6) as pool:
            twins = pool.map(lambda _: engine.submit(GATED, tenant="acme", request_id="held"), range(6))
            assert len({status.created_at for status in twins}) == 1
        gate.wait_for(1)
        other = engine.submit("orders", tenant="globex")
        assert rows_of(engine.status(other.request_id, tenant="globex", wait_seconds=90)) == [[3]]
        engine.cancel("held", tenant="acme")
        assert engine.status("held", tenant="acme", wait_seconds=90).state == "cancelled"
        gate.wait_for(0)
        with pytest.raises(ResultNotFound):
            engine.status("held", tenant="globex")
        with pytest.raises(ConfigError, match="no saved plan"):
            engine.submit(str(folder / "plans" / "orders.yaml"), tenant="acme")


@pytest.mark.slow
def test_a_program_that_never_closes_its_engine_loses_nothing(folder):
    plan = {**ORDERS, "combine": {"highest": {"sql": "SELECT max(id) AS id FROM rows"}}}
    script = f"""
from nl2sql_assets import Engine
engine = Engine.load()
for request_id in ("first", "last"):
    engine.submit({plan!r}, tenant="acme", request_id=request_id)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, timeout=150)
    assert (done.returncode, done.stderr) == (0, "")
    assert rows_of(cli_json(folder, "status", "last", "--tenant", "acme", "--json")) == [[2]]


def test_the_catalog_command(folder):
    assert "id, tenant, amount" in cli(folder, "catalog", "--tenant", "acme").stdout
    assert list(cli_json(folder, "catalog", "--tenant", "acme", "--json")["plans"]) == ["orders"]


def test_the_service_loads_no_dagster_and_does_without_mcp(folder):
    script = """
import sys
sys.modules["mcp"] = None
from pathlib import Path
from nl2sql_assets.cli.main import main
from nl2sql_assets.service.server.listening import LiveProject, create_app
assert create_app(LiveProject(Path()), loopback_only=True).state.mcp is None
assert "dagster" not in sys.modules
main()
"""
    command = [sys.executable, "-c", script, "mcp", "--tenant", "acme"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=150)
    assert (done.returncode, done.stdout) == (2, "")
    assert "the extra 'mcp'" in done.stderr


def test_the_manual_has_every_route_and_code_and_its_example_runs(folder, monkeypatch, capsys):
    assert [route.path for route in asking_api.router.routes if f" {route.path}`" not in MANUAL] == []
    codes = {kind.code for kind in vars(errors).values() if hasattr(kind, "code")}
    assert [code for code in codes if f"| `{code}` |" not in MANUAL] == []
    monkeypatch.chdir(folder)
    exec(re.search("```python\n(.*?)```", MANUAL, re.DOTALL)[1], {})
    assert capsys.readouterr().out == "[[2]]\n"
