"""Truncation and warnings, in words for somebody who reads the numbers and did not write the plan."""

from collections.abc import Mapping
from typing import NamedTuple

from nl2sql_assets.project.plan import upstream_nodes
from nl2sql_assets.service.viewer.formatting import counted
from nl2sql_assets.storage.artifacts.models import Manifest, ManifestWarning, SubQuerySummary

# A manifest's warnings are for the plan's author. These say what they mean for the rows.
_MEANINGS = {
    "stored_as_text": "Its values are not all of one kind, so they are kept as text. They sort as text, too.",
    "renamed": "Two columns had the same name, so this one was renamed.",
    "keys_unmatched": "Some rows found no match, because their keys are not of the kind that the other side has.",
    "taken_as_utc": "Its times had no time zone and were read as UTC. Local times are off by their offset.",
    "column_on_one_side": "Only one of the two compared sides has this column.",
    "float_rounded": "The database sent only the first 6 digits of these numbers.",
    "server_warnings": "The database may have cut, changed or blanked some values.",
    "unclear_hour": "Times in the night when the clocks change may be off by an hour.",
    "machine_zone": "Local times are those of the server, which may not be yours.",
    "empty_rows": "The source sent records with nothing in them, and they are left out.",
    "api_rows_missing": "The source did not answer as expected, so rows may be missing.",
    "api_response": "The source's answer was unusual, so some values may be missing or in another column.",
    "pages_not_sunk": "Some of these rows were not copied to the operator's table.",
    "max_rows_reached": "The source has more rows than its cap lets through.",
    "max_pages_reached": "The source has more pages than its cap lets through.",
    "api_ended_early": "The source sent fewer rows than it said that it has.",
    "unclear_numbers": "It stays text, as 1,200 or 1.200 in it could mean two numbers. "
    "Save them with no thousands marks.",
    "unclear_dates": "It stays text, as its dates could have the day or the month first. Save them as 2025-01-31.",
    "mixed_spellings": "It stays text, as its numbers or dates are not all written alike. "
    "Correct the odd ones in the file.",
    "title_row": "The text at the top of the file is taken as a title, and left out. "
    "If it is data, put the header first.",
    "repeated_rows": "Some rows may be counted more than once, so a total may be too large.",
    "no_such_value": "The question names a value that the data does not have, so rows may be missing.",
    "no_match": "No row of one source matched a row of the other, so rows may be missing.",
}
_UNMARKED = "Something about these rows needs a look. The operator finds it in the request's manifest."
_OF_TRUNCATION = ("max_rows_reached", "max_pages_reached", "api_ended_early")
# A tenant may read these as they are. Others can name what is the operator's, such as the path of an API.
_FIT_FOR_TENANTS = {
    *("stored_as_text", "renamed", "keys_unmatched", "taken_as_utc", "column_on_one_side", "float_rounded"),
    *("server_warnings", "unclear_hour", "machine_zone", "empty_rows", "file_doubt", "input_read_again"),
    *("watermark_stays", "repeated_rows", "no_such_value", "no_match"),
}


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


def for_tenants(warnings: list[ManifestWarning]) -> list[ManifestWarning]:
    return [
        warning
        if warning.code in _FIT_FOR_TENANTS
        else warning.model_copy(update={"message": _MEANINGS.get(warning.code, _UNMARKED)})
        for warning in warnings
    ]


def warning_notices(manifest: Manifest, nodes: set[str | None] | None = None) -> list[Notice]:
    """Of these nodes, or of all."""
    warnings = [warning for warning in manifest.warnings if nodes is None or warning.node_id in nodes]
    return list(dict.fromkeys(_notice(warning) for warning in warnings if warning.code not in _OF_TRUNCATION))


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
    codes = {warning.code for warning in manifest.warnings if warning.node_id == query.sub_query_id}
    if "max_pages_reached" in codes:
        return f"stopped at its cap on pages, with {rows} read"
    if "api_ended_early" in codes:
        return f"ended after {rows}, though the source said that it has more"
    return f"stopped at its cap of {rows}, and the source has more"


def _notice(warning: ManifestWarning) -> Notice:
    meaning = _MEANINGS.get(warning.code)
    if warning.code not in _FIT_FOR_TENANTS:
        return Notice(warning.node_id, warning.column, meaning or _UNMARKED)
    return Notice(warning.node_id, warning.column, meaning or warning.message, meaning and warning.message)
