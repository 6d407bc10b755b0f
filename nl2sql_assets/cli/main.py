"""The command's entry point: its options, and how errors end it."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path

import click

from nl2sql_assets.cli.asking import audit, cancel, catalog, status
from nl2sql_assets.cli.output import complain
from nl2sql_assets.cli.projects import check, demo, init
from nl2sql_assets.cli.results import results
from nl2sql_assets.cli.runs import events, query, resume, run
from nl2sql_assets.cli.servers import mcp, serve, token, ui, worker
from nl2sql_assets.cli.storage import storage
from nl2sql_assets.cli.watermarks import watermarks
from nl2sql_assets.errors import Nl2sqlError

_INTERRUPTED = 130


@click.group(
    commands=[
        init,
        demo,
        check,
        run,
        query,
        resume,
        status,
        cancel,
        events,
        catalog,
        audit,
        results,
        watermarks,
        storage,
        ui,
        serve,
        mcp,
        token,
        worker,
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.option(
    "--project",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The project folder. Default: $NL2SQL_PROJECT, else the current one.",
)
@click.version_option(package_name="nl2sql-assets")
@click.pass_context
def cli(context: click.Context, project: Path | None) -> None:
    """Turn multi-source queries into stored, exact, per-tenant results."""
    context.obj = project


def main() -> None:
    # Most objects come from imports and live to the end. Going over them again and again took a fifth of a short run.
    gc.set_threshold(30_000)
    atexit.register(gc.freeze)
    # A terminated run must also stop its queries and remove its scratch files.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        exit_status = cli.main(prog_name="nl2sql-assets", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        exit_status = error.exit_code
    except Nl2sqlError as error:
        complain(error)
        exit_status = error.exit_status
    except (click.Abort, KeyboardInterrupt):
        click.echo("Interrupted.", err=True)
        exit_status = _INTERRUPTED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):
            complain(
                f"{error.filename or 'The output'}: {error.strerror}. Check the path, its permissions and the disk."
            )
        # Or Python would try to flush the same output again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        exit_status = 1
    sys.exit(exit_status)
