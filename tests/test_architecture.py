"""The manual's table of packages, held against the imports."""

import ast
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

from tests.support.projects import write_project

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "nl2sql_assets"
SQLITE = {"db": {"url": "sqlite:///db.sqlite"}}


def imports():
    for path in PACKAGE.rglob("*.py"):
        owner = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((owner, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield owner, node.module


def test_imports_point_down():
    table = (ROOT / "docs" / "architecture.md").read_text().partition("## Packages")[2]
    rows = [re.findall(r"`(\w+)`", cell) for cell in re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)]
    level = {"__init__": -1, "__main__": -1} | {name: index for index, names in enumerate(rows) for name in names}
    edges = {(owner, name.split(".")[1]) for owner, name in imports() if name.startswith("nl2sql_assets.")}
    apart = {"sources", "sinks"}
    assert {(a, b) for a, b in edges if level[a] > level[b] or (a != b and {a, b} <= apart)} == set()


def test_the_definitions_import_no_private_name_of_dagster(tmp_path):
    write_project(tmp_path, {"p": {"sub_queries": {"a": {"datasource": "db", "sql": "SELECT 1"}}}}, datasources=SQLITE)
    program = "import sys, nl2sql_assets; nl2sql_assets.build_definitions(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True).split()
    ours = [ROOT / f"{name.replace('.', '/')}.py" for name in loaded if name.startswith("nl2sql_assets.")]
    assert PACKAGE / "orchestration/defs/steps.py" in ours
    assert [path.name for path in ours if path.exists() and "dagster._" in path.read_text()] == []


def test_no_modules_import_each_other():
    graph = {}
    for path in PACKAGE.rglob("*.py"):
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")
        found = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        graph[module] = {node.module for node in found} | {
            f"{node.module}.{each.name}" for node in found for each in node.names
        }
    assert set(TopologicalSorter(graph).static_order()) > set(graph)


def test_only_orchestration_imports_dagster():
    assert {owner for owner, name in imports() if name.startswith("dagster")} == {"orchestration"}
