"""The commands that run until they are stopped, and `token`, which signs in to them."""

from importlib.util import find_spec

import click

from nl2sql_assets.cli.options import tenant_option, workspace
from nl2sql_assets.cli.output import tell
from nl2sql_assets.cli.runs import given_parameters
from nl2sql_assets.demo.project import demo_api_for
from nl2sql_assets.errors import ConfigError

_PORT = click.IntRange(1, 65535)


@click.command()
@click.option("--port", type=_PORT, default=3000, show_default=True, help="The port of Dagster's UI.")
@click.option("--service-port", type=_PORT, default=8000, show_default=True, help="The results service's port.")
def ui(port: int, service_port: int) -> None:
    """Start Dagster's UI and daemon, and the results service, on this machine."""
    from nl2sql_assets.orchestration.ui import run_ui

    opened = workspace()
    with demo_api_for(opened.project.folder):
        run_ui(opened, port, service_port, tell)


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True, help="Other than loopback only with tokens.")
@click.option("--port", type=_PORT, default=8000, show_default=True, help="The port to listen on.")
def serve(host: str, port: int) -> None:
    """Serve results over HTTP, with a viewer, and take plans if service.runs allows."""
    from nl2sql_assets.project.folder import project_folder
    from nl2sql_assets.service.server.listening import serve as serve_results

    folder = project_folder(click.get_current_context().obj)
    with demo_api_for(folder):
        serve_results(folder, host, port)


@click.command()
@tenant_option
def mcp(tenant: str) -> None:
    """Serve one tenant's tools to an MCP client, over standard input and output."""
    if not find_spec("mcp"):
        raise ConfigError("This command needs the extra 'mcp'. In a clone of the project, run: pip install '.[mcp]'")
    project = workspace().project
    project.tenant(tenant)
    from nl2sql_assets.service.mcp.stdio import serve_stdio

    with demo_api_for(project.folder):
        serve_stdio(project.folder, tenant)


@click.command()
@tenant_option
@click.option("--user", required=True, metavar="ID", help="The user whom it names.")
@click.option("--role", "roles", multiple=True, metavar="ROLE", help="A role that the user has.")
@click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="One of auth.claims.parameters.")
@click.option("--expires-seconds", type=click.IntRange(1, 86_400), default=3600, show_default=True, help="Its life.")
def token(tenant: str, user: str, roles: tuple[str, ...], params: tuple[str, ...], expires_seconds: int) -> None:
    """Sign a user's token with auth.secret, to try roles with no identity provider."""
    from nl2sql_assets.project.auth import User
    from nl2sql_assets.project.parameters import as_json, as_typed
    from nl2sql_assets.service.auth.signed import signed

    project = workspace().project
    project.tenant(tenant)
    values = {name: as_json(as_typed(text)) for name, text in given_parameters(params).items()}
    click.echo(signed(project, tenant, User(user, roles, values), expires_seconds))


@click.command()
@click.option("--concurrency", type=click.IntRange(1), metavar="N", help="Default: execution.max_concurrent.")
def worker(concurrency: int | None) -> None:
    """Run steps for the celery executor."""
    from nl2sql_assets.runtime.executors import check_broker

    opened = workspace()
    if opened.project.config.execution.executor != "celery":
        raise opened.project.document.error(("execution", "executor"), "a worker needs this to be celery. Set it.")
    check_broker(opened)
    from nl2sql_assets.orchestration.celery.worker import run_worker

    run_worker(opened, concurrency)
