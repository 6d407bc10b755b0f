"""run, query, resume and events."""

import gc
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING

import click

from nl2sql_assets.cli.options import json_option, runner, tenant_option
from nl2sql_assets.cli.output import complain, print_json, print_page, print_warnings, printable
from nl2sql_assets.cli.progress import run_progress
from nl2sql_assets.demo.project import demo_api_for
from nl2sql_assets.errors import ConfigError, Nl2sqlError, RunFailed
from nl2sql_assets.runtime.progress import Progress

if TYPE_CHECKING:
    from nl2sql_assets.engine.outcome import RunOutcome


@click.command()
@click.argument("plan")
@click.option("--tenant", metavar="T", help="The tenant to run it for.")
@click.option("--all-tenants", is_flag=True, help="One request for each tenant that may run the plan.")
@click.option("--request-id", metavar="ID", help="Default: the run's id.")
@click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="Read as the type of its default.")
@json_option
def run(
    plan: str, tenant: str | None, all_tenants: bool, request_id: str | None, params: tuple[str, ...], as_json: bool
) -> int:
    """Run a plan through Dagster and publish its results.

    PLAN is a saved plan's name, or a file or - (standard input) for an ad-hoc one.
    """
    _postpone_garbage_collection()
    from nl2sql_assets.project.loading import MAX_PLAN_BYTES, parse_plan
    from nl2sql_assets.runtime.validation import check_plan, eligible_tenants

    if (tenant is None) != all_tenants:
        raise ConfigError("Give either --tenant T or --all-tenants.")
    running = runner()
    project = running.workspace.project
    parameters = given_parameters(params)
    if plan == "-":
        found = parse_plan(sys.stdin.buffer.read(MAX_PLAN_BYTES + 1), "standard input")
    else:
        found = running.plans.find(plan)

    def run_for(tenant_id: str) -> "RunOutcome":
        return with_display(
            f"{found.name} for {tenant_id}",
            tenant_id,
            partial(running.run, found, tenant_id, parameters, request_id),
        )

    with demo_api_for(project.folder):
        if tenant is not None:
            show(run_for(tenant), as_json)
            return 0
        check_plan(project, found)
        tenants = eligible_tenants(project, found, running.workspace.tenant_ids())
        if not tenants:
            raise ConfigError(f"No tenant is given every datasource of plan '{found.name}'. See nl2sql.yaml.")
        statuses = [_one_of_many(tenant_id, run_for, as_json) for tenant_id in tenants]
    # 2 says that nothing ran.
    return 2 if set(statuses) == {2} else min(max(statuses), 1)


@click.command()
@click.argument("sql")
@tenant_option
@click.option("--param", "params", multiple=True, metavar="NAME=VALUE", help="The value of :NAME, as in YAML.")
@json_option
@click.option("--explain", is_flag=True, help="Show how it would be split, and read no row.")
def query(sql: str, tenant: str, params: tuple[str, ...], as_json: bool, explain: bool) -> None:
    """Answer one statement over all datasources, and publish the answer.

    SQL is in DuckDB's dialect, and names its tables as datasource.table. - reads it from standard input.
    """
    _postpone_garbage_collection()
    from nl2sql_assets.engine.asking import explained
    from nl2sql_assets.project.loading import MAX_PLAN_BYTES, plan_from_mapping
    from nl2sql_assets.project.parameters import as_typed
    from nl2sql_assets.runtime.admission import Ask, bind_parameters

    running = runner()
    plan = plan_from_mapping({"sql": sys.stdin.read(MAX_PLAN_BYTES) if sql == "-" else sql})
    parameters = {name: as_typed(text) for name, text in given_parameters(params).items()}
    if not explain:
        with demo_api_for(running.workspace.project.folder):
            work = partial(running.run, plan, tenant, parameters, None)
            show(with_display(f"a statement for {tenant}", tenant, work), as_json)
        return
    caller = running.workspace.project.caller(tenant)
    bound = bind_parameters(running.workspace.project, Ask(plan, caller, "explain", "", parameters))
    report = explained(running.workspace, plan, caller, bound)
    if as_json:
        print_json(report)
        return
    for name, each in report.sub_queries.items():
        click.echo("\n".join(map(printable, [f"-- {name}, from {each.datasource}", *each.sql.splitlines(), ""])))
    for columns in report.columns.values():
        click.echo(printable(f"-- answer: {', '.join(f'{column.name} {column.type}' for column in columns)}"))


@click.command()
@click.argument("request")
@tenant_option
@click.option("--plan", metavar="FILE", help="For an ad-hoc request: its corrected plan.")
@json_option
def resume(request: str, tenant: str, plan: str | None, as_json: bool) -> None:
    """Finish a failed or killed request, keeping its finished sub-queries."""
    running = runner()
    corrected = running.plans.find(plan) if plan else None
    with demo_api_for(running.workspace.project.folder):
        outcome = with_display(
            f"resuming {printable(request)}", tenant, partial(running.resume, tenant, request, corrected=corrected)
        )
    show(outcome, as_json)


@click.command()
@click.argument("request")
@tenant_option
@json_option
def events(request: str, tenant: str, as_json: bool) -> None:
    """Print every event of a request's runs, one a line."""
    from nl2sql_assets.orchestration.events import events_of
    from nl2sql_assets.project.ids import is_token
    from nl2sql_assets.runtime.request import unknown_request

    running = runner()
    record = running.workspace.requests.get(tenant, request) if is_token(tenant) and is_token(request) else None
    if record is None or record.request_id != request:
        raise unknown_request(tenant, request)
    for run_id in record.run_ids:
        for event in events_of(running.launcher.instance, run_id):
            if as_json:
                print_json(event, indent=None)
                continue
            clock = datetime.fromtimestamp(event["time"], UTC).strftime("%H:%M:%S")
            result = " ".join(f"{key}={value}" for key, value in event["result"].items() if value not in (None, []))
            line = f"{clock}  {event['event_type']:<30} {event['node_name'] or '-':<28} {event['bytes']:>5} B  {result}"
            click.echo(printable(line))


def with_display(title: str, tenant_id: str, work: Callable[[Progress], "RunOutcome"]) -> "RunOutcome":
    try:
        with run_progress(title) as progress:
            return work(progress)
    except RunFailed as failed:
        remedy = f"Nothing was published. To retry: nl2sql-assets resume {failed.request_id} --tenant {tenant_id}"
        raise RunFailed(f"{failed}\n{remedy}") from None


def show(outcome: "RunOutcome", as_json: bool, indent: int | None = 2) -> None:
    if as_json:
        print_json(outcome, indent)
        return
    click.echo(f"Published request {outcome.request_id} for tenant {outcome.tenant_id}.")
    for page in outcome.terminal_results.values():
        click.echo()
        print_page(page, outcome.manifest)
    print_warnings(outcome.manifest)


def _one_of_many(tenant_id: str, run_for: Callable[[str], "RunOutcome"], as_json: bool) -> int:
    """One tenant's failure does not stop the others."""
    try:
        show(run_for(tenant_id), as_json, indent=None)
    except Nl2sqlError as error:
        complain(f"Tenant {tenant_id}: {error}")
        return error.exit_status
    return 0


def _postpone_garbage_collection() -> None:
    """Until the imports are done. They leave no garbage, and searching them for some takes a tenth of a short run."""
    usual = gc.get_threshold()
    gc.set_threshold(1_000_000)
    gc.callbacks.append(lambda *_: gc.set_threshold(*usual))


def given_parameters(params: tuple[str, ...]) -> dict[str, str]:
    parameters: dict[str, str] = {}
    for param in params:
        name, equals, value = param.partition("=")
        if not equals or name in parameters:
            raise ConfigError(f"--param {name}: write each parameter once, as NAME=VALUE. A list is NAME=a,b.")
        parameters[name] = value
    return parameters
