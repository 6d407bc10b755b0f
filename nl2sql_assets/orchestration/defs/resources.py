"""The `request` resource, through which steps get their request, and the IO manager beside it."""

from collections.abc import Iterator
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.defs.failures import cleanly
from nl2sql_assets.orchestration.defs.io_manager import ArtifactIOManager
from nl2sql_assets.orchestration.defs.location import Location
from nl2sql_assets.orchestration.defs.names import IO_MANAGER, REQUEST_RESOURCE
from nl2sql_assets.orchestration.defs.runs import RunRequests, run_requests

_KEYS = {
    "parameters": "Values by parameter name, as a mapping or as YAML text. Put text in quotes.",
    "plan": "For the adhoc job: a plan, as YAML text or a mapping.",
    "request_id": "Default: the run's id. With that of a failed ad-hoc request, a corrected plan goes on from there.",
}


def resources(location: Location, **offered: object) -> dict[str, Any]:
    """`offered` fills the Launchpad. As the job's own config it would overrule a backfill's, and what was typed."""
    schema = {}
    for key, description in _KEYS.items():
        default = {"default_value": offered[key]} if key in offered else {}
        schema[key] = dg.Field(dg.Any, is_required=False, description=description, **default)  # type: ignore[arg-type]

    @dg.resource(config_schema=schema, description="The request's parameters, and an ad-hoc plan.")
    def request(context: dg.InitResourceContext) -> Iterator[RunRequests]:
        assert context.instance and context.run
        workspace = cleanly(lambda: location.workspace)
        with run_requests(workspace, context.instance, context.run.run_id) as requests:
            yield requests

    io_manager = dg.IOManagerDefinition.hardcoded_io_manager(
        ArtifactIOManager(location), "Writes rows to the result store, and loads them for downstream assets."
    )
    return {location.names.of(REQUEST_RESOURCE): request, location.names.of(IO_MANAGER): io_manager}
