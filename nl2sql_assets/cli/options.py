"""Options that several commands share, and the project that they all work on."""

from contextlib import closing
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from nl2sql_assets.engine.runner import Runner
    from nl2sql_assets.storage.workspace import Workspace

tenant_option = click.option("--tenant", required=True, metavar="T", help="The tenant.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of a table.")


def workspace() -> "Workspace":
    from nl2sql_assets.engine import open_workspace

    return open_workspace(click.get_current_context().obj)


def runner() -> "Runner":
    from nl2sql_assets.engine.runner import Runner

    return click.get_current_context().with_resource(closing(Runner(workspace())))
