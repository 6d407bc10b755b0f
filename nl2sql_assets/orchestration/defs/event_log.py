"""Our events in Dagster's event log: small, and folded into summaries once there are many."""

import json
from collections import Counter
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Any

from nl2sql_assets.orchestration.defs.storage import storage_errors
from nl2sql_assets.project.folder import Project

UNFOLDED_EVENTS = 50
_SUMMARY_SECONDS = 10
_RESULT_BYTES = 3000
_SUMMED = ("count", "rows_affected", "execution_time", "columns_added")


class FoldingLog:
    def __init__(self, write: Callable[[str, str, Mapping[str, Any]], None]) -> None:
        self._write = write
        self._seen: Counter[str] = Counter()
        self._summaries: dict[tuple[str, str, str], dict[str, Any]] = {}
        self._flushed_at = monotonic()

    def emit(self, event_type: str, node_name: str, result: Mapping[str, Any]) -> None:
        result = {**result, "count": 1}
        self._seen[event_type] += 1
        if event_type.endswith(".error"):
            self.flush()
        elif self._seen[event_type] > UNFOLDED_EVENTS:
            self._fold(event_type, node_name, result)
            return
        self._write(event_type, node_name, shrunk(result, _RESULT_BYTES))

    def flush(self) -> None:
        summaries, self._summaries, self._flushed_at = self._summaries, {}, monotonic()
        for (event_type, node_name, _), summary in summaries.items():
            self._write(event_type, node_name, shrunk({**summary, "folded": True}, _RESULT_BYTES))

    def _fold(self, event_type: str, node_name: str, result: dict[str, Any]) -> None:
        identity = repr([item for item in result.items() if item[0] not in _SUMMED])
        summary = self._summaries.setdefault((event_type, node_name, identity), result)
        if summary is not result:
            summary.update({key: summary[key] + result[key] for key in _SUMMED if key in result})
        if monotonic() - self._flushed_at > _SUMMARY_SECONDS:
            self.flush()


def step_log(project: Project, report: Callable[[str, Mapping[str, Any]], None]) -> FoldingLog:
    def write(event_type: str, node_name: str, result: Mapping[str, Any]) -> None:
        fields = {"event_type": event_type, "node_name": node_name, "result": dict(result)}
        with storage_errors(project):
            report(f"{event_type} {node_name}{_headline(result)}", fields)

    return FoldingLog(write)


def shrunk(value: Any, budget: int) -> Any:
    """The value, with its texts and lists cut just enough for its JSON to fit the budget."""
    length = budget
    while len(json.dumps(cut := _cut(value, length), default=str)) > budget and length > 1:
        length = length * 2 // 3
    return cut


def _cut(value: Any, length: int) -> Any:
    if isinstance(value, str):
        # Keys and hashes are the last thing to lose.
        return value if len(value) <= max(length, 200) else f"{value[: max(length, 200)]}…"
    if isinstance(value, Mapping):
        return {key: _cut(item, length) for key, item in list(value.items())[: max(length, 20)]}
    if isinstance(value, list):
        more = [f"… {len(value) - length} more"] if len(value) > length else []
        return [*(_cut(item, length) for item in value[:length]), *more]
    return value


def _headline(result: Mapping[str, Any]) -> str:
    times = f" ({result['count']} times)" if result["count"] > 1 else ""
    if "matched" in result:
        return f": {'matched' if result['matched'] else 'no match'}{times}"
    rows = f"{result['rows_affected']:,} rows to " if "rows_affected" in result else ""
    return f": {rows}{result.get('table') or result.get('uri')}{times}"
