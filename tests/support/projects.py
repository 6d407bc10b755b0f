"""Project folders for tests, and the installed command."""

import json
import subprocess
import sys
from pathlib import Path

from nl2sql_assets.project.document import dump_yaml

COMMAND = str(Path(sys.executable).with_name("nl2sql-assets"))


def write_project(folder, plans=None, **config):
    """Write nl2sql.yaml and plans/. A plan is a dict or YAML text; the tenants default to acme and globex.

    Few tests are about keeping tenants apart, so a datasource with no `tables` is `shared` unless it says otherwise.
    """
    (folder / "plans").mkdir(parents=True, exist_ok=True)
    config = {"tenants": {"acme": None, "globex": None}, "datasources": {}, **config}
    config["datasources"] = {name: _shared_by_default(keys) for name, keys in config["datasources"].items()}
    (folder / "nl2sql.yaml").write_text(dump_yaml(config))
    for name, plan in (plans or {}).items():
        (folder / "plans" / f"{name}.yaml").write_text(plan if isinstance(plan, str) else dump_yaml(plan))
    return folder


def _shared_by_default(keys):
    return keys if "tables" in (keys or {}) else {"shared": True, **(keys or {})}


def cli(folder, *arguments, **options):
    command = [COMMAND, "--project", str(folder), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, check=False, **options)


def cli_json(folder, *arguments, **options):
    done = cli(folder, *arguments, **options)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def datasource_of_tenant(project, tenant, name):
    return project.datasource(project.caller(tenant), name)
