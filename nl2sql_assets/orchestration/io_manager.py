"""The IO manager: it writes a step's rows to the store, and loads them for users' own assets."""

from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.downstream import load_rows
from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.metadata import result_metadata, sub_query_metadata
from nl2sql_assets.orchestration.names import RESULT
from nl2sql_assets.orchestration.steps import StepOutput
from nl2sql_assets.project.plan import ADHOC
from nl2sql_assets.runtime.extraction import store_extracted
from nl2sql_assets.runtime.publication import Results, publish


class ArtifactIOManager(dg.IOManager):
    def __init__(self, location: Location) -> None:
        self._location = location

    def handle_output(self, context: dg.OutputContext, obj: StepOutput | None) -> None:
        if obj is None:
            return
        try:
            metadata = obj.step.do(lambda: _store(obj))
        finally:
            # If the request was stopped before the rows could be stored, their scratch files are still there.
            obj.discard()
        request = obj.step.supervisor.request
        if not request.plan.is_adhoc:
            context.add_output_metadata(metadata)
            return
        # One key for all sub-queries, or every ad-hoc name would stay in the catalog.
        key = [ADHOC, RESULT if obj.step.name == RESULT else "sub_queries"]
        context.log_event(dg.AssetMaterialization(key, metadata=metadata, partition=request.tenant_id))

    def load_input(self, context: dg.InputContext) -> object:
        # Nothing passes between the ad-hoc job's ops: they find references under their request's id.
        if not context.has_asset_key:
            return None
        return cleanly(lambda: load_rows(self._location.workspace, context))


def _store(output: StepOutput) -> dict[str, Any]:
    """Returns what the materialization shows."""
    step, rows = output.step, output.rows
    request = step.supervisor.request
    if isinstance(rows, Results):
        return result_metadata(request, rows, publish(step.supervisor, rows, step.events))
    return sub_query_metadata(request, step.name, store_extracted(step.supervisor, step.name, rows))
