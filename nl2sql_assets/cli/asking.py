"""status, cancel, catalog and audit."""

from typing import TYPE_CHECKING

import click

from nl2sql_assets.cli.options import json_option, tenant_option, workspace
from nl2sql_assets.cli.output import print_json, print_table, printable
from nl2sql_assets.demo.project import demo_api_for

if TYPE_CHECKING:
    from nl2sql_assets.engine import Engine
    from nl2sql_assets.runtime.status import Status


@click.command()
@click.argument("request")
@tenant_option
@click.option("--wait", type=click.FloatRange(0), default=0, metavar="SECONDS", help="Wait this long for its end.")
@json_option
def status(request: str, tenant: str, wait: float, as_json: bool) -> None:
    """Show what has become of a request, however it was started."""
    _show(_engine().status(request, tenant=tenant, wait_seconds=wait), as_json)


@click.command()
@click.argument("request")
@tenant_option
@json_option
def cancel(request: str, tenant: str, as_json: bool) -> None:
    """Stop a queued or running request, in whichever process it is."""
    _show(_engine().cancel(request, tenant=tenant), as_json)


@click.command()
@tenant_option
@click.option("--search", default="", metavar="TEXT", help="Only the tables that match, and those that they refer to.")
@click.option("--ddl", is_flag=True, help="As CREATE TABLE text, for a model.")
@json_option
def catalog(tenant: str, search: str, ddl: bool, as_json: bool) -> None:
    """Show the tables and saved plans that a tenant's own plans may use."""
    with demo_api_for(workspace().project.folder):
        found = _engine().catalog(tenant, search)
    if ddl:
        from nl2sql_assets.catalog.ddl import as_ddl

        click.echo("\n".join(map(printable, as_ddl(found).splitlines())))
        return
    if as_json:
        print_json(found)
        return
    tables = [
        [name, table_name, ", ".join(column.name for column in table.columns), table.description or ""]
        for name, datasource in found.datasources.items()
        for table_name, table in datasource.tables.items()
    ]
    print_table(["datasource", "table", "columns", "description"], tables)
    for name, datasource in found.datasources.items():
        if datasource.error:
            click.echo(printable(f"{name}: {datasource.error}"))
    click.echo()
    plans = [[name, ", ".join(plan.parameters), plan.description or ""] for name, plan in found.plans.items()]
    print_table(["plan", "parameters", "description"], plans)


@click.command()
@click.option("--tenant", metavar="T", help="Only this tenant's.")
@click.option("--since", metavar="TIME", help="From this ISO date or time on. UTC unless it has a zone.")
@json_option
def audit(tenant: str | None, since: str | None, as_json: bool) -> None:
    """List who asked what, the oldest first, for as long as the requests are kept."""
    from nl2sql_assets.runtime.audit import audit_entries
    from nl2sql_assets.storage.retention.listing import parse_since

    entries = audit_entries(workspace(), tenant, parse_since(since) if since else None)
    if as_json:
        print_json(entries)
        return
    rows = [
        [
            f"{each.created_at:%Y-%m-%d %H:%M:%S}",
            each.tenant_id,
            each.user_id or "",
            each.request_id,
            each.state,
            each.asked,
        ]
        for each in entries
    ]
    print_table(["created (UTC)", "tenant", "user", "request", "state", "asked"], rows)


def _engine() -> "Engine":
    from nl2sql_assets.engine import Engine

    return click.get_current_context().with_resource(Engine(workspace()))


def _show(found: "Status", as_json: bool) -> None:
    if as_json:
        print_json(found)
        return
    click.echo(f"Request {found.request_id} of tenant {found.tenant_id}: {found.state}.\n")
    nodes = [[node_id, node.state, "" if node.rows is None else node.rows] for node_id, node in found.nodes.items()]
    print_table(["node", "state", "rows"], nodes, [False, False, True])
    for error in found.errors:
        click.echo(printable(f"{error.code}: {error.message}"))
    for warning in found.warnings:
        click.echo(printable(f"Warning: {warning}"))
