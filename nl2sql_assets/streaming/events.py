"""How lower layers report what happened without knowing the orchestrator."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from time import monotonic
from typing import Any, Protocol

from nl2sql_assets.errors import Nl2sqlError


class EventLog(Protocol):
    def emit(self, event_type: str, node_name: str, result: Mapping[str, Any]) -> None:
        """Record one event. `result` holds references and counts, never rows."""


@contextmanager
def sink_events(log: EventLog, node_id: str, target: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """Report one write as sink.start, then sink.done or sink.error. The block fills in the outcome."""
    node_name = f"{node_id}.sink"
    target = {"case_index": None, **target}
    outcome: dict[str, Any] = {"rows_affected": 0, "columns_added": []}
    log.emit("sink.start", node_name, target)
    started = monotonic()
    try:
        yield outcome
    except Exception as error:
        # Only our own messages are known to be free of rows.
        cause = str(error) if isinstance(error, Nl2sqlError) else type(error).__name__
        log.emit("sink.error", node_name, {**target, "error": cause})
        raise
    log.emit("sink.done", node_name, {**target, **outcome, "execution_time": round(monotonic() - started, 4)})
