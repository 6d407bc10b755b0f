"""watermarks."""

import click

from nl2sql_assets.cli.options import json_option, runner, tenant_option
from nl2sql_assets.cli.output import print_json, print_table
from nl2sql_assets.errors import ConfigError


@click.command()
@click.argument("plan_name", metavar="PLAN")
@tenant_option
@click.option("--reset", is_flag=True, help="Forget them, so that the next run starts from the defaults.")
@json_option
def watermarks(plan_name: str, tenant: str, reset: bool, as_json: bool) -> None:
    """Show where a saved plan's incremental sub-queries will start."""
    from nl2sql_assets.project import parameters
    from nl2sql_assets.runtime.watermarks import current_watermarks
    from nl2sql_assets.storage.state.watermarks import Watermarks

    workspace = runner().workspace
    caller = workspace.project.caller(tenant)
    plan = workspace.project.plan(plan_name)
    if reset:
        Watermarks(workspace.state, tenant).reset(plan.name)
    elif not plan.incrementals():
        raise ConfigError(f"The plan '{plan.name}' has no watermark. Give one of its sub-queries the key incremental.")
    values = parameters.as_json(current_watermarks(workspace, plan, caller))
    if as_json:
        print_json(values)
        return
    rows = []
    for node_id, incremental in plan.incrementals().items():
        name = incremental.parameter
        default = f"none yet, so {parameters.as_json(plan.parameters[name])}"
        rows.append([name, f"{node_id}.{incremental.column}", values.get(name, default)])
    print_table(["parameter", "column", "watermark"], rows, [False, False, False])
