"""The `request` resource, which claims the request, and the IO manager, through which rows are written."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import dagster as dg

from nl2sql_assets.orchestration.event_log import FoldingLog
from nl2sql_assets.orchestration.failures import cleanly
from nl2sql_assets.orchestration.location import Location
from nl2sql_assets.orchestration.metadata import result_metadata, sub_query_metadata
from nl2sql_assets.orchestration.names import IO_MANAGER, REQUEST_RESOURCE, RESULT
from nl2sql_assets.orchestration.runs import RunRequests
from nl2sql_assets.project.plan import ADHOC
from nl2sql_assets.runtime.extraction import Extraction
from nl2sql_assets.runtime.publication import Publication
from nl2sql_assets.storage.artifacts.models import ManifestWarning

_REQUEST_CONFIG = {
    "parameters": dg.Field(dg.Noneable(dg.Permissive()), is_required=False, description="Values by parameter name."),
    "plan": dg.Field(dg.Any, is_required=False, description="For the adhoc job: a plan, as a mapping or YAML text."),
}


@dataclass
class Pending:
    """A step's output: work that the IO manager streams to the store, and then what came of it."""

    work: Extraction | Publication
    log: FoldingLog
    attempt: int
    truncated: bool = False
    warnings: Sequence[ManifestWarning] = ()


class ArtifactIOManager(dg.IOManager):
    def handle_output(self, context: dg.OutputContext, obj: Pending | None) -> None:
        if obj is None:
            return
        work = obj.work
        try:
            if isinstance(work, Extraction):
                retries = work.request.plan.sub_queries[work.node_id].retries
                subject = f"Sub-query '{work.node_id}': "
                metadata = cleanly(lambda: _extract(obj, work), subject, retries=retries, attempt=obj.attempt)
            else:
                metadata = cleanly(lambda: _publish(obj, work))
        finally:
            obj.log.flush()
        if work.request.plan.is_adhoc:
            # One key for all sub-queries, or every ad-hoc name would stay in the catalog.
            key = [ADHOC, "sub_queries" if isinstance(work, Extraction) else RESULT]
            context.log_event(dg.AssetMaterialization(key, metadata=metadata, partition=work.request.tenant_id))
        else:
            context.add_output_metadata(metadata)

    def load_input(self, context: dg.InputContext) -> None:
        """Nothing passes between steps. The combine finds references under its own request id, because
        the latest materialization may be that of an overlapping request."""


def resources(location: Location) -> dict[str, Any]:
    @dg.resource(config_schema=_REQUEST_CONFIG, description="The request's parameters, and an ad-hoc plan.")
    def request(context: dg.InitResourceContext) -> Iterator[RunRequests]:
        assert context.instance and context.run
        workspace = cleanly(lambda: location.workspace)
        with closing(RunRequests(workspace, context.instance, context.run, context.resource_config)) as requests:
            yield requests

    io_manager = dg.IOManagerDefinition.hardcoded_io_manager(
        ArtifactIOManager(), "Streams rows into the result store, under keys from the path template."
    )
    return {REQUEST_RESOURCE: request, IO_MANAGER: io_manager}


def _extract(pending: Pending, extraction: Extraction) -> dict[str, Any]:
    reference = extraction.run()
    pending.truncated, pending.warnings = reference.artifact.truncated, reference.artifact.warnings
    return sub_query_metadata(extraction.request, extraction.node_id, reference)


def _publish(pending: Pending, publication: Publication) -> dict[str, Any]:
    manifest = publication.run()
    pending.truncated, pending.warnings = any(result.truncated for result in manifest.results), manifest.warnings
    return result_metadata(publication, manifest)
