"""storage purge, usage and erase."""

import click

from nl2sql_assets.cli.options import json_option, runner, tenant_option
from nl2sql_assets.cli.output import print_json, print_table, size
from nl2sql_assets.errors import ConfigError


@click.group()
def storage() -> None:
    """Purge, measure and erase stored results."""


@storage.command()
@click.option("--dry-run", is_flag=True, help="Only count.")
@json_option
def purge(dry_run: bool, as_json: bool) -> None:
    """Delete the requests that are older than max_age_days."""
    files = runner().storage.purge(dry_run=dry_run)
    if as_json:
        print_json({"files": files}, indent=None)
    else:
        click.echo(f"{'Would delete' if dry_run else 'Deleted'} {_files(files)}.")


@storage.command()
@json_option
def usage(as_json: bool) -> None:
    """Show what each tenant has stored."""
    by_tenant = runner().storage.usage()
    if as_json:
        print_json(by_tenant)
        return
    rows = [
        [
            tenant,
            used.requests,
            used.files,
            size(used.bytes),
            "none" if used.max_bytes is None else size(used.max_bytes),
        ]
        for tenant, used in by_tenant.items()
    ]
    print_table(["tenant", "requests", "files", "size", "quota"], rows, [False, True, True, True, True])


@storage.command()
@tenant_option
@click.option("--yes", is_flag=True, help="Confirm that all of the tenant's results go for good.")
def erase(tenant: str, yes: bool) -> None:
    """Delete everything stored for one tenant."""
    if not yes:
        raise ConfigError(f"This deletes all stored results of tenant {tenant!r} for good. Add --yes to go ahead.")
    click.echo(f"Erased {_files(runner().storage.erase(tenant))} of tenant {tenant}.")


def _files(count: int) -> str:
    return "1 file" if count == 1 else f"{count:,} files"
