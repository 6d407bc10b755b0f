"""Dagster's entry point: the project in $NL2SQL_PROJECT, else the demo."""

import os
from contextlib import ExitStack
from pathlib import Path

from nl2sql_assets.demo.project import demo_api_for, ensure_demo
from nl2sql_assets.orchestration.defs.build import project_definitions
from nl2sql_assets.orchestration.launcher import own_location
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.workspace import Workspace

_folder = Path(os.environ.get("NL2SQL_PROJECT") or ensure_demo(Path(".demo")))
_for_life = ExitStack()
_for_life.enter_context(demo_api_for(_folder))
defs = project_definitions(own_location(Workspace(Project(_folder))))
