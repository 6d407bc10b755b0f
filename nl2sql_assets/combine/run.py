"""Running a plan's combine nodes, and checking them before there are rows."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa

from nl2sql_assets.columns.names import ColumnWarning
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.storage.artifacts.encoder import Encoder
from nl2sql_assets.storage.artifacts.files import StoredFiles
from nl2sql_assets.storage.artifacts.models import ArtifactRef


@dataclass(frozen=True)
class Settings:
    parameters: Mapping[str, object]
    time_zone: str = "UTC"
    memory_budget_mb: int | None = None
    memory_limit_mb: int | None = None


@dataclass
class Combined:
    """A finished Parquet file for each terminal combine node, and every combine node's columns and warnings."""

    results: dict[str, Path] = field(default_factory=dict)
    columns: dict[str, list[str]] = field(default_factory=dict)
    warnings: dict[str, list[ColumnWarning]] = field(default_factory=dict)


def run_combine(
    plan: Plan, files: StoredFiles, artifacts: Mapping[str, ArtifactRef], folder: Path, settings: Settings
) -> Combined:
    """Everything is written in `folder`, which the caller removes."""
    from nl2sql_assets.combine.graph import combine, combine_errors
    from nl2sql_assets.combine.memory import memory_budget
    from nl2sql_assets.storage.artifacts.frames import frame_batches

    read = {name for node_id in plan.combine for name in plan.inputs(node_id)}
    scans = {name: files.scan(ref.uri, ref.bytes) for name, ref in artifacts.items() if name in read}
    with memory_budget(settings.memory_budget_mb, folder) as budget:
        built = combine(plan, scans, settings.parameters, budget)
        combined = Combined(warnings=built.warnings)
        combined.columns = {node_id: built.nodes[node_id].schema.names() for node_id in plan.combine}
        for node_id in filter(plan.combine.__contains__, plan.terminals()):
            (folder / node_id).mkdir()
            encoder = Encoder(folder / node_id, {})
            with combine_errors(node_id):
                for batch in frame_batches(built.nodes[node_id].frame):
                    encoder.add(batch)
                combined.results[node_id] = encoder.finish()
            combined.warnings[node_id] += encoder.warnings
    return combined


def bind_combine(plan: Plan, schemas: Mapping[str, pa.Schema | None], settings: Settings) -> dict[str, pa.Schema]:
    """The columns of each node whose inputs' columns are known. Reads no rows, and raises what the run would.

    A schema of None is not known, and neither is the type of a column of null type.
    """
    from nl2sql_assets.combine.graph import combine
    from nl2sql_assets.storage.artifacts.frames import frame_batches, to_frame

    known = {name: schema for name, schema in schemas.items() if schema and pa.null() not in schema.types}
    if known.keys() != plan.sub_queries.keys():
        return {}
    scans = {name: to_frame(schema.empty_table()).lazy() for name, schema in known.items()}
    built = combine(plan, scans, settings.parameters)
    return {node_id: next(frame_batches(built.nodes[node_id].frame)).schema for node_id in plan.combine}


def warm_up(plan: Plan) -> None:
    """Starts what the plan's combine will need, and returns at once."""
