import subprocess
from pathlib import Path

import pytest

from tests.support.projects import COMMAND
from tests.support.servers import wait_until

CHECKS = "not_a_server_error,status_code_conformance,response_schema_conformance"


@pytest.mark.slow
def test_schemathesis_finds_no_fault(service, tmp_path):
    command = [Path(COMMAND).with_name("schemathesis"), "run", f"{service.client.url}/openapi.json"]
    command += ["--header", "Authorization: Bearer initech", "--checks", CHECKS, "--phases", "coverage,fuzzing"]
    command += ["--seed", "1", "--max-examples", "10", "--generation-database", "none"]
    wait_until(lambda: service.client.get("/ready").status == 200, "the workers")
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=250)
    assert done.returncode == 0, done.stdout
