"""The manual names every command, option and key, and its examples run."""

import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import click
import pytest

import nl2sql_assets
from nl2sql_assets.cli.main import cli
from nl2sql_assets.demo.project import ensure_demo
from nl2sql_assets.project.json_schema import config_schema, plan_schema
from tests.support.projects import COMMAND, cli_json
from tests.support.servers import free_port

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", ROOT / "CHANGELOG.md", *(ROOT / "docs").rglob("*.md"))}


def page(name):
    return next(text for path, text in PAGES.items() if path.name == name)


def blocks(name, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page(name), re.DOTALL | re.MULTILINE)


def write_named_files(folder, name):
    """Blocks whose first line is a file's name."""
    for block in blocks(name, "(?:yaml|python)"):
        if named := re.match(r"# (\S+\.(?:yaml|py))\n", block):
            (folder / named[1]).write_text(block)


def run_script(script, folder):
    """What it prints. Any server that it leaves running is killed."""
    environment = {**os.environ, "PATH": f"{Path(COMMAND).parent}{os.pathsep}{os.environ['PATH']}"}
    printed = folder / "printed.txt"
    command = ["bash", "-eo", "pipefail", "-c", script]
    with printed.open("w") as output:
        shell = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, start_new_session=True)
    try:
        assert shell.wait(300) == 0, printed.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)
    return printed.read_text()


def commands(group=cli, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if isinstance(command, click.Group) else [(prefix + name, command)]


def keys_of(schema):
    if isinstance(schema, dict):
        yield from schema.get("properties", {})
    for part in schema.values() if isinstance(schema, dict) else schema if isinstance(schema, list) else ():
        yield from keys_of(part)


@pytest.mark.parametrize(("name", "command"), list(commands()), ids=str)
def test_every_command_and_option_is_documented(name, command):
    [row] = re.findall(rf"^\| `{name}[ `].*", page("commands.md"), re.MULTILINE)
    assert [flag for option in command.params for flag in option.opts if flag[0] == "-" and flag not in row] == []


def test_every_key_and_export_is_documented():
    prose = re.sub(r"^```.*?^```", "", "\n".join(PAGES.values()), flags=re.DOTALL | re.MULTILINE)
    named = set(re.findall(r"\w+", " ".join(re.findall(r"`([^`]+)`", prose))))
    assert {*keys_of(config_schema()), *keys_of(plan_schema()), *nl2sql_assets.__all__} - named == set()


def test_every_link_leads_somewhere():
    for path, text in PAGES.items():
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            file = (path.parent / target).resolve() if target else path
            assert file.exists(), (path.name, target)
            headings = re.findall(r"^#+ (.*)", PAGES.get(file, ""), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert not anchor or anchor in slugs, (path.name, target, anchor)


def test_the_readme_lists_every_page():
    listed = re.findall(r"\]\(docs/([\w/-]+\.md)", PAGES[ROOT / "README.md"].partition("## Manual")[2])
    assert {ROOT / "docs" / name for name in listed} == set((ROOT / "docs").rglob("*.md"))


@pytest.fixture
def demo(tmp_path):
    return ensure_demo(tmp_path)


@pytest.mark.slow
def test_the_tutorial(tmp_path):
    script = "".join(blocks("tutorial.md", "sh")).replace("8000", str(free_port()))
    printed = run_script(script, tmp_path)
    acmes, other, globexs = blocks("tutorial.md", "csv")
    assert other in printed.partition(acmes)[2]
    assert printed.count("Anvil,39.98") == 1
    assert printed.count("Magnet,12.00") == 2
    assert '"state":"published"' in printed
    assert printed.endswith(globexs)
    assert "card_number" not in printed


def test_the_readme_shows_the_answer_to_its_question(demo):
    question = blocks("README.md", "sh")[0].partition(".venv/bin/")[2].replace(".demo", ".")
    [answer] = blocks("README.md", "text")
    printed = run_script(f"exec 2>&1; {question}", demo)
    assert answer in printed
    assert "Warning" not in printed


@pytest.mark.slow
def test_the_command_examples(demo):
    run_script("".join(block for name in ("commands.md", "statements.md") for block in blocks(name, "sh")), demo)
    assert len((demo / "june.csv").read_text().splitlines()) == 9


def test_the_example_config_and_plan(demo):
    for name in ("configuration.md", "plans.md"):
        write_named_files(demo, name)
    environment = {**os.environ, "GLOBEX_SHOP_URL": "sqlite:///shop.db"}
    outcome = cli_json(
        demo, "run", "best_albums", "--tenant", "globex", "--param", "genres=1,2", "--json", env=environment
    )
    assert outcome["manifest"]["parameters"] == {"since": "2025-01-01", "genres": [1, 2], "region": "EU"}
    assert outcome["terminal_results"]["best"]["total_rows"] == 5


@pytest.mark.slow
def test_the_python_examples(demo):
    script = "\n".join(block for name in ("python.md", "own-assets.md") for block in blocks(name, "python"))
    subprocess.run([sys.executable, "-c", script], cwd=demo, check=True)
    write_named_files(demo, "python.md")
    plan = "sub_queries: {all: {datasource: counter, sql: SELECT n}}"
    outcome = cli_json(demo, "run", "-", "--tenant", "acme", "--json", input=plan)
    assert outcome["terminal_results"]["all"]["total_rows"] == 25_000
