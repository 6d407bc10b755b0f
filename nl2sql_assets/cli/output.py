"""Tables, JSON and messages. stdout gets only the answer."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import click

if TYPE_CHECKING:
    from nl2sql_assets.storage.artifacts.models import Manifest, Page

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_NUMERIC_TYPES = ("int", "float", "decimal")
_UNLIMITED_WIDTH = 1 << 20


def printable(text: str) -> str:
    """Control characters spelled out, so that a cell cannot steer the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def tell(message: str) -> None:
    click.echo("\n".join(map(printable, message.split("\n"))), err=True)


def complain(problem: object) -> None:
    tell(f"Error: {problem}")


def print_json(value: Any, indent: int | None = 2) -> None:
    text = json.dumps(value, indent=indent, ensure_ascii=False, default=lambda record: record.model_dump(mode="json"))
    click.echo(text.encode())


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]], numeric: Sequence[bool] = ()) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    def cell(value: Any) -> Text:
        if value is None:
            return Text("NULL", style="dim")
        return Text(printable(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)))

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, name in enumerate(header):
        is_number = index < len(numeric) and numeric[index]
        table.add_column(Text(printable(name)), justify="right" if is_number else "left", overflow="fold")
    for row in rows:
        table.add_row(*map(cell, row))
    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH)
    # Where even narrow columns do not fit, long lines beat dropped columns.
    if console.width < 12 * len(header):
        console.width = _UNLIMITED_WIDTH
    console.print(table)


def print_page(page: "Page", manifest: "Manifest") -> None:
    summary = next(result for result in manifest.results if result.node_id == page.result_id)
    print_table(page.columns, page.rows, [kind.startswith(_NUMERIC_TYPES) for kind in summary.types])
    shown = f"rows {page.offset + 1:,} to {page.offset + len(page.rows):,}" if page.rows else "no rows"
    cut = ", truncated: a row cap or page limit left rows out" if summary.truncated else ""
    click.echo(f"{page.result_id}: {shown} of {page.total_rows:,}{cut}")


def print_warnings(manifest: "Manifest") -> None:
    for warning in manifest.warnings:
        tell(f"Warning: {warning}")


def size(count: int) -> str:
    from rich.filesize import decimal

    return decimal(count)
