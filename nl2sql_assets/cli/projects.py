"""init, demo and check."""

import shlex
import shutil
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import click

from nl2sql_assets.cli.options import workspace
from nl2sql_assets.cli.output import complain, printable
from nl2sql_assets.cli.runs import show, with_display
from nl2sql_assets.demo.project import demo_api_for, ensure_demo, write_starter

_folder_argument = click.argument("folder", metavar="[DIR]", required=False, type=click.Path(path_type=Path))


@click.command()
@_folder_argument
@click.pass_obj
def init(project: Path | None, folder: Path | None) -> None:
    """Write a small working project. Default: the current folder."""
    folder = folder or project or Path()
    write_starter(folder)
    click.echo(f"Wrote a project to {folder.resolve()}. Try:\n\n  {_command(folder)} run orders --tenant acme")


@click.command()
@_folder_argument
@click.pass_obj
def demo(project: Path | None, folder: Path | None) -> None:
    """Write the example project, run it and show a result. Default: ./nl2sql-demo."""
    from nl2sql_assets.engine import open_workspace
    from nl2sql_assets.engine.runner import Runner

    folder = ensure_demo(folder or project or Path("nl2sql-demo"))
    click.echo("A music shop and a help desk in two databases, and a spreadsheet.")
    with closing(Runner(open_workspace(folder))) as runner:
        for plan in map(runner.plans.saved, ("at_risk", "revenue")):
            outcome = with_display(f"{plan.name} for acme", "acme", partial(runner.run, plan, "acme", {}, None))
            kind = "One statement" if plan.is_statement else "A hand-written plan"
            click.echo(f"\n{kind}: {plan.description}\n" + (f"\n{plan.sql}" if plan.sql else ""))
            show(outcome, as_json=False)
    command, request = _command(folder), f"{outcome.request_id} {plan.terminals()[0]} --tenant acme"
    click.echo(
        f"\nThe project is in {folder}. Try next:\n\n"
        f"  {command} query 'SELECT status, count(*) FROM help_desk.tickets GROUP BY ALL' --tenant acme\n"
        f"  {command} ui\n"
        f"  {command} run revenue --tenant globex --param since=2025-06-01\n"
        f"  {command} run shipping --tenant acme\n"
        f"  {command} results export {request}"
    )


@click.command()
@click.option("--connect", is_flag=True, help="Also try each datasource, the store and the state database.")
def check(connect: bool) -> int:
    """Validate the config and every plan."""
    from nl2sql_assets.runtime.health import finding, findings
    from nl2sql_assets.service.auth.tokens import check_tokens

    opened, status = workspace(), 0
    with demo_api_for(opened.project.folder):
        for subject, problem in (
            finding("tenants", partial(check_tokens, opened.project)),
            *findings(opened, connecting=connect),
        ):
            click.echo(printable(f"{'FAILED' if problem else 'ok':<7}{subject}"))
            if problem:
                complain(problem)
                status = max(status, problem.exit_status)
    return status


def _command(folder: Path) -> str:
    """This command as the user can type it, also from an environment that is not activated."""
    program = "nl2sql-assets" if shutil.which("nl2sql-assets") else sys.argv[0]
    return shlex.join([program] if folder.resolve() == Path.cwd() else [program, "--project", str(folder)])
