"""results list, manifest, page, export and verify."""

import secrets
import sys
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

import click

from nl2sql_assets.cli.options import json_option, tenant_option, workspace
from nl2sql_assets.cli.output import print_json, print_page, print_table, print_warnings, size, tell
from nl2sql_assets.cli.progress import with_progress
from nl2sql_assets.errors import ConfigError, StoreError

_FORMATS = ("csv", "jsonl", "parquet")


@click.group()
def results() -> None:
    """Read published results."""


@results.command("list")
@tenant_option
@json_option
def list_(tenant: str, as_json: bool) -> None:
    """List a tenant's published requests, newest first."""
    from nl2sql_assets.storage.retention.listing import list_requests

    opened = workspace()
    requests = list_requests(opened, tenant)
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
            request.error or ", ".join(f"{result.node_id} ({result.row_count:,})" for result in request.results),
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
@json_option
def page(request: str, result: str, tenant: str, offset: int, limit: int, as_json: bool) -> None:
    """Print one page of a result."""
    reader = workspace().reader(tenant)
    found = reader.page(request, result, offset, limit)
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
@click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Default: stdout."
)
def export(request: str, result: str, tenant: str, kind: str | None, raw: bool, output: Path | None) -> None:
    """Write a whole result as CSV, JSON Lines or Parquet."""
    output = None if output == Path("-") else output
    extension = output.suffix.lower().lstrip(".") if output else ""
    kind = kind or (extension if extension in _FORMATS else "csv")
    if kind == "parquet" and output is None and sys.stdout.isatty():
        raise ConfigError("Parquet is binary. Name a file with -o, or pipe the output.")
    reader = workspace().reader(tenant)
    download = reader.csv(request, result, raw=raw) if kind == "csv" else getattr(reader, kind)(request, result)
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
