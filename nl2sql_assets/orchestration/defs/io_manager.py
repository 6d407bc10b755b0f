"""The IO manager: it writes a step's rows to the store, and loads them for users' own assets."""

import dagster as dg

from nl2sql_assets.orchestration.defs.downstream import load_rows
from nl2sql_assets.orchestration.defs.failures import cleanly
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.steps import StepOutput, materialization, store_output


class ArtifactIOManager(dg.IOManager):
    def __init__(self, location: Location) -> None:
        self._location = location

    def handle_output(self, context: dg.OutputContext, obj: StepOutput | None) -> None:
        if obj is None:
            return
        metadata = store_output(obj)
        if obj.step.supervisor.request.plan.is_adhoc:
            context.log_event(materialization(obj.step, metadata))
        else:
            context.add_output_metadata(metadata)

    def load_input(self, context: dg.InputContext) -> object:
        # Nothing passes between the ad-hoc job's ops: they find references under their request's id.
        if not context.has_asset_key:
            return None
        return cleanly(lambda: load_rows(self._location.workspace, context))
