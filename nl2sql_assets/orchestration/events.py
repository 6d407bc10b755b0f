"""Reading a run's events back."""

import json
from collections.abc import Iterator
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.versions import is_tested

_JSON_TYPES = (str, int, float, dict, list)


def events_of(instance: dg.DagsterInstance, run_id: str) -> Iterator[dict[str, Any]]:
    """Ours and Dagster's own, in one shape, with the bytes that each takes in the log."""
    for stored in _stored_events(instance, run_id):
        entry = dg.deserialize_value(stored, dg.EventLogEntry)
        event = entry.dagster_event
        data = event and event.event_specific_data
        metadata = getattr(getattr(data, "materialization", data), "metadata", None) or {}
        if {"event_type", "node_name", "result"} <= metadata.keys():
            shown = {key: metadata[key].value for key in ("event_type", "node_name", "result")}
        elif event is None and (line := entry.user_message.rpartition("\n")[2]).startswith('{"event_type": '):
            shown = json.loads(line)
        else:
            result = {"message": entry.user_message or (event and event.message)}
            result |= {key: value.value for key, value in metadata.items() if isinstance(value.value, _JSON_TYPES)}
            if failure := failure_message(event):
                result["error"] = failure
            shown = {
                "event_type": event.event_type_value if event else "LOG",
                "node_name": entry.step_key,
                "result": result,
            }
        yield {**shown, "bytes": len(stored.encode()), "run_id": run_id, "time": entry.timestamp}


def failure_message(event: dg.DagsterEvent | None) -> str | None:
    data = event and event.event_specific_data
    if declared := getattr(data, "user_failure_data", None):
        return str(declared.description)
    error = getattr(data, "error", None)
    return error and str(error.message).strip().partition(": ")[2].partition("\n")[0]


def _stored_events(instance: dg.DagsterInstance, run_id: str) -> list[str]:
    if not is_tested():
        return [dg.serialize_value(entry) for entry in instance.all_logs(run_id)]
    from nl2sql_assets.orchestration.embedded.internals import stored_events

    return stored_events(instance, run_id)
