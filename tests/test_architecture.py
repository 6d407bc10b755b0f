"""The manual's table of packages, held against the imports."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "nl2sql_assets"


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


def test_only_orchestration_imports_dagster():
    assert {owner for owner, name in imports() if name.startswith("dagster")} == {"orchestration"}
