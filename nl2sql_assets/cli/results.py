"""results list, manifest, page, export and verify."""

import re
import secrets
import sys
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from nl2sql_assets.cli.options import json_option, tenant_option, workspace
from nl2sql_assets.cli.output import print_json, print_page, print_table, print_warnings, size, tell
from nl2sql_assets.cli.progress import with_progress
from nl2sql_assets.errors import ConfigError, StoreError

if TYPE_CHECKING:
    from nl2sql_assets.storage.retention.listing import ListedState, RequestSummary

_FORMATS = ("csv", "jsonl", "xlsx", "parquet")
_BINARY_FORMATS = {"xlsx": "A workbook", "parquet": "Parquet"}
_STATES = ("published", "queued", "running", "failed", "cancelled", "any")
# A column's name and a value may both hold "=", so the operator shows where the name ends.
_FILTER = re.compile(r"(.*?)=((?:eq|ne|lte?|gte?|contains):.*|(?:not)?null:?)", re.DOTALL)
Command = TypeVar("Command", bound=Callable[..., None])


def _by_column(_context: click.Context, _option: click.Parameter, written: tuple[str, ...]) -> dict[str, list[str]]:
    filters: dict[str, list[str]] = {}
    for each in written:
        if not (match := _FILTER.fullmatch(each)):
            raise click.BadParameter("write COLUMN=OP:VALUE, such as price=gte:10. See --help for the operators.")
        filters.setdefault(match[1], []).append(match[2])
    return filters


def _finding_options(command: Command) -> Command:
    """They reach the command under the names that ResultReader takes."""
    options = [
        click.option("--search", metavar="TEXT", help="Only rows in which some column contains this."),
        click.option(
            "--filter",
            "filters",
            multiple=True,
            callback=_by_column,
            metavar="COLUMN=OP:VALUE",
            help="OP is eq, ne, lt, lte, gt, gte, contains, null or notnull. Repeat it: all must hold.",
        ),
        click.option("--sort", metavar="COLUMN", help="Ties keep the stored order."),
        click.option("--order", type=click.Choice(["asc", "desc"]), default="asc", help="Default: asc."),
    ]
    for option in reversed(options):
        command = option(command)
    return command


@click.group()
def results() -> None:
    """Read published results."""


@results.command("list")
@tenant_option
@click.option("--plan", metavar="NAME", help="Only this plan's.")
@click.option("--since", metavar="TIME", help="From this ISO date or time on. UTC unless it has a zone.")
@click.option("--state", type=click.Choice(_STATES), default="published", help="Default: published.")
@json_option
def list_(tenant: str, plan: str | None, since: str | None, state: "ListedState", as_json: bool) -> None:
    """List a tenant's requests, newest first."""
    from nl2sql_assets.storage.retention.listing import Listing, parse_since

    opened = workspace()
    requests = Listing(opened, tenant, plan, parse_since(since) if since else None, state).page()
    if not requests:
        opened.project.tenant(tenant)
    if as_json:
        print_json(requests)
        return
    rows = [
        [
            request.request_id,
            request.plan or "",
            f"{request.created_at:%Y-%m-%d %H:%M}",
            f"{request.expires_at:%Y-%m-%d %H:%M}" if request.expires_at else "never",
            size(request.bytes),
            _outcome(request),
        ]
        for request in requests
    ]
    print_table(["request", "plan", "created (UTC)", "expires (UTC)", "size", "results (rows)"], rows)


@results.command()
@click.argument("request")
@tenant_option
@click.option("--json", is_flag=True, expose_value=False, help="It is JSON either way.")
def manifest(request: str, tenant: str) -> None:
    """Print a request's manifest."""
    print_json(workspace().reader(tenant).manifest(request))


@results.command()
@click.argument("request")
@click.argument("result")
@tenant_option
@click.option("--offset", type=click.IntRange(0), default=0, metavar="N", help="Rows to skip.")
@click.option("--limit", type=click.IntRange(1), default=100, metavar="N", help="Rows to show, at most 1,000.")
@_finding_options
@json_option
def page(request: str, result: str, tenant: str, offset: int, limit: int, as_json: bool, **wanted: Any) -> None:
    """Print one page of a result."""
    reader = workspace().reader(tenant)
    found = reader.page(request, result, offset, limit, **wanted)
    if as_json:
        print_json(found)
    else:
        print_page(found, published := reader.manifest(request))
        print_warnings(published)


@results.command()
@click.argument("request")
@click.argument("result")
@tenant_option
@click.option(
    "--format", "kind", type=click.Choice(_FORMATS, case_sensitive=False), help="Default: FILE's extension, else csv."
)
@click.option("--raw", is_flag=True, help="In CSV, put no ' before text that a spreadsheet would run.")
@click.option("--bom", is_flag=True, help="Start CSV with a byte order mark, by which Excel knows UTF-8.")
@_finding_options
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Default: stdout."
)
def export(
    request: str, result: str, tenant: str, kind: str | None, raw: bool, bom: bool, output: Path | None, **wanted: Any
) -> None:
    """Write a result as CSV, JSON Lines, Excel or Parquet."""
    output = None if output == Path("-") else output
    extension = output.suffix.lower().lstrip(".") if output else ""
    kind = kind or (extension if extension in _FORMATS else "csv")
    if kind in _BINARY_FORMATS and output is None and sys.stdout.isatty():
        raise ConfigError(f"{_BINARY_FORMATS[kind]} is binary. Name a file with -o, or pipe the output.")
    reader = workspace().reader(tenant)
    csv_options = {"raw": raw, "bom": bom} if kind == "csv" else {}
    download = getattr(reader, kind)(request, result, **csv_options, **wanted)
    if any(each.truncated for each in reader.manifest(request).results if each.node_id == result):
        tell(f"Warning: {result} is truncated: a row cap or page limit left rows out.")
    shown = output is not None or not sys.stdout.isatty()
    with closing(download), closing(with_progress(download, f"exporting {result}", shown=shown)) as chunks:
        if output is None:
            sys.stdout.buffer.writelines(chunks)
        else:
            _write_whole(output, chunks)


@results.command()
@click.argument("request")
@tenant_option
def verify(request: str, tenant: str) -> None:
    """Check every stored file of a request against its hash."""
    from nl2sql_assets.storage.retention.verify import verify_request

    checks = verify_request(workspace(), tenant, request)
    print_table(["file", "state"], [[check.key, check.problem or "ok"] for check in checks])
    if bad := [check.key for check in checks if not check.ok]:
        raise StoreError(f"Not intact: {', '.join(bad)}. Restore from a backup, or run the plan again.")


def _outcome(request: "RequestSummary") -> str:
    if request.state != "published":
        return request.state
    return request.error or ", ".join(f"{result.node_id} ({result.row_count:,})" for result in request.results)


def _write_whole(path: Path, chunks: Iterable[bytes]) -> None:
    """A failed export leaves no short file, and spares the one that was there."""
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            device.writelines(chunks)
        return
    target = path.resolve()
    temporary = target.with_name(f".export-{secrets.token_hex(4)}")
    try:
        with temporary.open("xb") as stream:
            stream.writelines(chunks)
        if target.exists():
            temporary.chmod(target.stat().st_mode)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        temporary.unlink(missing_ok=True)
