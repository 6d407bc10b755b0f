"""What a materialization shows: references, counts, schema and lineage, within a size budget. Never rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import dagster as dg

from nl2sql_assets.combine.lineage import result_lineage
from nl2sql_assets.orchestration.defs.descriptions import inline_code
from nl2sql_assets.orchestration.defs.event_log import shrunk
from nl2sql_assets.orchestration.defs.links import service_url, viewer_url
from nl2sql_assets.orchestration.defs.names import Names
from nl2sql_assets.runtime.dialects import dialect_of
from nl2sql_assets.runtime.publication import Published, Results
from nl2sql_assets.runtime.references import Reference
from nl2sql_assets.runtime.request import Request
from nl2sql_assets.sql.lineage import sub_query_lineage
from nl2sql_assets.storage.artifacts.models import ManifestWarning
from nl2sql_assets.storage.retention.purge import PurgeReport

# An event must stay under 8 KiB, and Dagster adds its own fields.
_METADATA_BYTES = 6000
Lineage = Mapping[str, Sequence[tuple[dg.AssetKey, str]]]


def sub_query_metadata(request: Request, node_id: str, reference: Reference) -> dict[str, Any]:
    artifact = reference.artifact
    lineage = _source_columns(request, node_id, artifact.columns)
    handed_on = {
        **artifact.model_dump(mode="json", exclude={"types", "warnings"}),
        **reference.model_dump(include={"data_references", "metadata"}, exclude_defaults=True),
    }
    shown = {
        "dagster/row_count": artifact.row_count,
        "bytes": artifact.bytes,
        "seconds": reference.seconds,
        "key": artifact.uri,
        "content_hash": artifact.content_hash,
        "request_id": request.request_id,
        "extracted_by": reference.request_id,
        "truncated": artifact.truncated,
        "reference": dg.MetadataValue.json(shrunk(handed_on, 1500)),
        **_warnings_and_link(request, artifact.warnings, None),
    }
    return _with_columns(
        Names(request.project.config.name),
        shown,
        dict(zip(artifact.columns, artifact.types, strict=True)),
        lineage,
        lineage,
    )


def result_metadata(request: Request, made: Results, published: Published) -> dict[str, Any]:
    results = published.artifacts
    only = next(iter(results)) if len(results) == 1 else None

    def label(node_id: str, column: str) -> str:
        return column if only else f"{node_id}.{column}"

    types = {
        label(node_id, column): kind
        for node_id, result in results.items()
        for column, kind in zip(result.columns, result.types, strict=True)
    }
    names = Names(request.project.config.name)
    traced = {} if request.plan.is_adhoc else result_lineage(request.plan, made.columns)
    lineage = {
        label(node_id, column): [(names.asset(request.plan.name, query), name) for query, name in sorted(origins)]
        for node_id, columns in traced.items()
        for column, origins in columns.items()
    }
    sources = {name: _source_columns(request, name, made.columns[name]) for name in request.plan.sub_queries}
    origins = {
        column: [origin for key, name in deps for origin in sources[key.path[-1]].get(name) or [(key, name)]]
        for column, deps in lineage.items()
    }
    if request.plan.is_statement:
        # Its sub-queries are no assets.
        lineage = origins = {
            column: [each for each in deps if each not in lineage[column]] for column, deps in origins.items()
        }
    fields = {"uri", "row_count", "bytes", "content_hash", "truncated"}
    handed_on = {
        "results": [{"node_id": node_id, **result.model_dump(include=fields)} for node_id, result in results.items()],
        "data_references": published.data_references,
    }
    manifest_key = request.workspace.artifacts.template.manifest_key(request.tenant_id, request.request_id)
    shown = {
        "dagster/row_count": sum(result.row_count for result in results.values()),
        "bytes": sum(result.bytes for result in results.values()),
        "seconds": published.seconds,
        **({"key": results[only].uri, "content_hash": results[only].content_hash} if only else {}),
        "manifest": manifest_key,
        "request_id": request.request_id,
        "truncated": any(result.truncated for result in results.values()),
        "reference": dg.MetadataValue.json(shrunk(handed_on, 1200)),
        **_warnings_and_link(request, made.warnings, only),
    }
    return _with_columns(names, shown, types, lineage, origins)


def purge_metadata(report: PurgeReport) -> dict[str, Any]:
    """The totals, and as many tenants and requests as an event has room for, the largest first."""
    by_tenant: Counter[str] = Counter()
    for (tenant_id, _), size in report.bytes_by_request.items():
        by_tenant[tenant_id] += size
    by_request = [([*ids], size) for ids, size in Counter(report.bytes_by_request).most_common()]
    return {
        "files": report.files,
        "requests": len(by_request),
        "bytes": by_tenant.total(),
        "by tenant": _size_table(["Tenant"], [([name], size) for name, size in by_tenant.most_common()], 1200),
        "by request": _size_table(["Tenant", "Request"], by_request, 4000),
    }


def _size_table(header: list[str], rows: list[tuple[list[str], int]], room: int) -> dg.MetadataValue[Any]:
    table = f"| {' | '.join(header)} | Bytes |\n{'| --- ' * len(header)}| ---: |\n"
    for shown, (ids, size) in enumerate(rows):
        if len(table) > room:
            table += f"\n… and {len(rows) - shown:,} more."
            break
        table += f"| `{'` | `'.join(ids)}` | {size:,} |\n"
    return dg.MetadataValue.md(table)


def warning_lines(warnings: Sequence[ManifestWarning]) -> dg.MetadataValue[Any]:
    # Its message quotes the column's values.
    hidden = {"message": "The statement names a value that this column does not have."}
    lines = [str(each.model_copy(update=hidden) if each.code == "no_such_value" else each) for each in warnings]
    return dg.MetadataValue.json(shrunk(lines, 800))


def _warnings_and_link(request: Request, warnings: Sequence[ManifestWarning], result_id: str | None) -> dict[str, Any]:
    link = viewer_url(service_url(request.project), request.tenant_id, request.request_id, result_id)
    return {"warnings": warning_lines(warnings), "viewer": dg.MetadataValue.url(link)}


def _source_columns(request: Request, node_id: str, columns: Sequence[str]) -> Lineage:
    query = request.plan.sub_queries[node_id]
    if query.sql is None or request.plan.is_adhoc:
        return {}
    dialect = dialect_of(request.project, request.tenant_id, query.datasource)
    return {
        column: [
            (Names(request.project.config.name).source(query.datasource, table), name)
            for table, name in sorted(origins)
        ]
        for column, origins in sub_query_lineage(query.sql, dialect, columns).items()
    }


def _made_from(project: Names, origins: Sequence[tuple[dg.AssetKey, str]]) -> str | None:
    """Dagster's open-source UI has no view of column lineage, but shows each column's description in a table."""
    names = []
    for key, column in dict.fromkeys(origins):
        # A source's key starts with the word `source`, and a sub-query's with its plan.
        first, *path = project.path_of(key)
        of_source = inline_code(".".join([*path, column]))
        names.append(
            of_source if first == "source" else f"what sub-query {inline_code(path[0])} gives as {inline_code(column)}"
        )
    return f"From {', '.join(names)}" if names else None


def _with_columns(
    project: Names, shown: dict[str, Any], types: Mapping[str, str], lineage: Lineage, origins: Lineage
) -> dict[str, Any]:
    """Add the schema and the lineage of as many columns as fit. The schema gets the room first.

    `lineage` leads one asset upstream, and `origins` all the way to the sources.
    """
    names = list(types)

    def described(count: int, traced: int) -> dict[str, Any]:
        deps = {
            name: [dg.TableColumnDep(key, column) for key, column in lineage[name]]
            for name in names[:traced]
            if lineage.get(name)
        }
        made_from = {name: _made_from(project, origins.get(name, ())) for name in names[:traced]}
        schema = dg.TableSchema([dg.TableColumn(name, types[name], made_from.get(name)) for name in names[:count]])
        return {
            **shown,
            "dagster/column_schema": schema,
            **({"dagster/column_lineage": dg.TableColumnLineage(deps)} if deps else {}),
            **({"columns_not_shown": len(names) - count} if count < len(names) else {}),
        }

    count = traced = min(len(names), 40)
    while count and _size(described(count, traced)) > _METADATA_BYTES:
        if traced * 2 > count:
            traced -= 1
        else:
            count -= 1
    return described(count, traced)


def _size(metadata: Mapping[str, Any]) -> int:
    return len(dg.serialize_value(dg.AssetMaterialization("size", metadata=metadata)))
