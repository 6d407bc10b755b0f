"""examples/ask.py against the demo. No model is asked: the endpoint is scripted, and on loopback."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from nl2sql_assets.demo.project import ensure_demo
from tests.support.api import Api
from tests.support.service import ServeCommand

EXAMPLE = Path(__file__).parents[2] / "examples" / "ask.py"
SCRIPT = [
    "SELECT count(*) FROM help_desk.ticket",
    "```sql\nSELECT count(*) FROM help_desk.tickets WHERE status = 'Open'\n```",
    "SELECT count(DISTINCT carrier) FROM help_desk.tickets JOIN carriers.shipments USING (order_id) "
    "WHERE status = 'open'",
    "Three carriers.",
]


@pytest.mark.slow
def test_the_loop_repairs_an_error_and_a_warning_and_answers(tmp_path):
    with Api() as model, ServeCommand(ensure_demo(tmp_path)) as service:
        model.serve(*({"choices": [{"message": {"content": reply}}]} for reply in SCRIPT))
        command = [sys.executable, EXAMPLE, "How many?", "--tenant=acme", f"--service=http://127.0.0.1:{service.port}"]
        env = {**os.environ, "OPENAI_BASE_URL": f"{model.url}/v1", "MODEL": "scripted", "no_proxy": "*"}
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    assert done.stdout == "Three carriers.\n", done.stderr
    catalog, _, _, error, _, warning, _, result = (
        each["content"] for each in json.loads(model.calls[-1].body)["messages"]
    )
    assert "CREATE TABLE carriers.shipments" in catalog
    assert ("Did you mean 'help_desk.tickets'" in error, "nearest are 'open'" in warning) == (True, True)
    assert '"rows": [[3]]' in result
    assert len(EXAMPLE.read_text().splitlines()) < 100
