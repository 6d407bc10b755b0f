"""Progress on a terminal's stderr. Elsewhere only a wait is reported."""

import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any

from nl2sql_assets.runtime.progress import Progress


class _Notices(Progress):
    def waiting(self, reason: str) -> None:
        print(reason, file=sys.stderr, flush=True)


class _StepLines(_Notices):
    def __init__(self, display: Any, title: str) -> None:
        self._display = display
        self._tasks = {"": display.add_task(title, total=1, detail="")}

    def started(self, step: str) -> None:
        if step not in self._tasks:
            self._tasks[step] = self._display.add_task(f"  {step}", total=1, detail="")

    def rows(self, step: str, count: int) -> None:
        self.started(step)
        self._display.update(self._tasks[step], detail=f"{count:,} rows")

    def finished(self, step: str) -> None:
        self.started(step)
        self._display.update(self._tasks[step], completed=1)


@contextmanager
def run_progress(title: str) -> Iterator[Progress]:
    # What an adapter prints must not mix with the answer.
    with redirect_stdout(sys.stderr), _display() as display:
        yield _StepLines(display, title) if display else _Notices()


def with_progress(chunks: Iterable[bytes], title: str, *, shown: bool) -> Generator[bytes, None, None]:
    with _display(shown) as display:
        task, written = display and display.add_task(title, total=1, detail=""), 0
        for chunk in chunks:
            written += len(chunk)
            if display:
                display.update(task, detail=f"{written / 1e6:,.1f} MB")
            yield chunk


@contextmanager
def _display(shown: bool = True) -> Iterator[Any]:
    if not (shown and sys.stderr.isatty()):
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(finished_text="✓"),
        progress.TextColumn("{task.description}", markup=False),
        progress.TextColumn("{task.fields[detail]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as display:
        yield display
