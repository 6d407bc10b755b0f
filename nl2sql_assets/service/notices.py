"""Truncation and warnings, in words for somebody who reads the numbers and did not write the plan."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nl2sql_assets.project.plan import upstream_nodes
from nl2sql_assets.service.formatting import counted
from nl2sql_assets.storage.artifacts.models import Manifest, ManifestWarning, SubQuerySummary

# A manifest's warnings are for the plan's author. These say what they mean for the rows.
_MEANINGS = {
    r"^Stored as text": "Its values are not all of one kind, so they are kept as text. They sort as text, too.",
    r"^The name '.*' is (repeated|taken)": "Two columns had the same name, so this one was renamed.",
    r"so matched nothing": "Some rows found no match, because their keys are not of the kind that the other side has.",
    r"has no time zone": "Its times had no time zone and were read as UTC. Local times are off by their offset.",
    r"^Only '.*' has this column": "Only one of the two compared sides has this column.",
    r"FLOAT values rounded": "The database sent only the first 6 digits of these numbers.",
    r"DuckDB may round": "Amounts with different numbers of decimals were put together, and may have been rounded.",
    r"^The server raised warnings": "The database may have cut, changed or blanked some values.",
    r"may be an hour early": "Times in the night when the clocks go back may be an hour early.",
    r"^'localtime'": "Local times are those of the server, which may not be yours.",
    r"^polars compares": "Values that differ only in letter case or trailing spaces were taken as different.",
    r"rows had no columns": "The source sent records with nothing in them, and they are left out.",
    r"records may be missing|is absent from the first page|Link header|taken as (all|empty)": (
        "The source did not answer as expected, so rows may be missing."
    ),
}
_TRUNCATION = "The artifact is truncated."
# A warning about a call starts with its method and path, which are the operator's.
_CALL = re.compile(r"^[A-Z]{3,7} \S.*?: ", re.DOTALL)


class Notice(NamedTuple):
    node_id: str | None
    column: str | None
    text: str
    # As the plan's author would want it, where `text` is our rewording.
    detail: str | None = None


def upstream_of(result_id: str, manifest: Manifest, inputs: Mapping[str, list[str]]) -> set[str | None]:
    """The result and the nodes that went into it. Without the plan's graph, all that may have."""
    if inputs or result_id in (query.sub_query_id for query in manifest.sub_queries):
        # None stands for the warnings that name no node.
        return {None, *upstream_nodes(result_id, inputs)}
    others = {result.node_id for result in manifest.results} - {result_id}
    named = {warning.node_id for warning in manifest.warnings} | {query.sub_query_id for query in manifest.sub_queries}
    return named - others


def warning_notices(manifest: Manifest, nodes: set[str | None] | None = None) -> list[Notice]:
    """Of these nodes, or of all."""
    warnings = [warning for warning in manifest.warnings if nodes is None or warning.node_id in nodes]
    return list(dict.fromkeys(_notice(warning) for warning in warnings if _TRUNCATION not in warning.message))


def truncation_notices(manifest: Manifest, nodes: set[str | None] | None = None) -> list[str]:
    """A sentence for each source that was cut short."""
    cut = {query.sub_query_id: query for query in manifest.sub_queries if query.truncated}
    sentences = []
    for node_id, query in cut.items():
        if nodes is not None and node_id not in nodes:
            continue
        source = f"“{node_id}” from {query.datasource}"
        if cut_inputs := [name for name in manifest.inputs.get(node_id, []) if name in cut]:
            sentences.append(f"{source} looked up only what “{cut_inputs[0]}” had read.")
        else:
            sentences.append(f"{source} {_how_it_ended(query, manifest)}.")
    return sentences


def _how_it_ended(query: SubQuerySummary, manifest: Manifest) -> str:
    rows = counted(query.row_count, "row")
    for warning in manifest.warnings:
        if warning.node_id != query.sub_query_id or _TRUNCATION not in warning.message:
            continue
        if pages := re.search(r"max_pages \((\d+)\)", warning.message):
            return f"stopped at its cap of {counted(int(pages[1]), 'page')}, with {rows} read"
        if "max_rows" not in warning.message:
            return f"ended after {rows}, though the source said that it has more"
    return f"stopped at its cap of {rows}, and the source has more"


def _notice(warning: ManifestWarning) -> Notice:
    message = _CALL.sub("", warning.message)
    for pattern, meaning in _MEANINGS.items():
        if re.search(pattern, message):
            return Notice(warning.node_id, warning.column, meaning, message)
    return Notice(warning.node_id, warning.column, message[:1].upper() + message[1:])
