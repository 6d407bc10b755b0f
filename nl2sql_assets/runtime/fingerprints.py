"""Hashes that say whether two runs would read the same thing."""

import hashlib
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit

from nl2sql_assets.databases.connections import parse_url
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import VIEWS
from nl2sql_assets.project.folder import Project
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.runtime.dialects import dialect_of, statement_of
from nl2sql_assets.runtime.request import caller_now
from nl2sql_assets.storage.state.requests import RequestRecord
from nl2sql_assets.streaming.batches import lowest_cap

# These change when or how often a node runs, and never its rows.
_INCIDENTAL = {"allow_truncated", "description", "retries", "reuse_seconds", "shared"}


def node_version(plan: Plan, node_id: str) -> str:
    node = plan.sub_queries.get(node_id) or plan.combine[node_id]
    return _digest(node.model_dump(exclude=_INCIDENTAL, exclude_defaults=True))


def combine_version(plan: Plan) -> str:
    if plan.is_statement:
        return _digest(plan.sql, plan.sink)
    versions = {node_id: node_version(plan, node_id) for node_id in (*plan.combine, *plan.terminals())}
    return _digest(versions, *_if_set(dialect=plan.dialect))


def plan_fingerprint(project: Project, plan: Plan, caller: Caller) -> str:
    nodes: object = {node_id: node_version(plan, node_id) for node_id in plan.node_ids()}
    if plan.is_statement:
        # With the types that the operator gives columns, so that a resume follows a corrected one.
        tables = [
            getattr(project.datasource_settings(caller.tenant_id, name), "tables", None)
            for name in project.config.datasources
        ]
        types = [
            [
                (name, key, column.type)
                for name, rule in (each or {}).items()
                for key, column in rule.columns.items()
                if column.type
            ]
            for each in tables
        ]
        views = [view.sql for view in project.views.values()] if VIEWS in str(plan.sql).lower() else []
        nodes = combine_version(plan), list(filter(None, types)), views
    return _digest(
        plan.name,
        nodes,
        project.config.results.path_template,
        caller.parameters,
        *_if_set(dialect=plan.dialect, time_zone=caller.time_zone),
    )


def ran_with(record: RequestRecord, project: Project, plan: Plan) -> bool:
    # The first release recorded a second hash after the plan's.
    return record.fingerprint.startswith(plan_fingerprint(project, plan, caller_now(project, record)))


def sub_query_fingerprint(
    project: Project,
    plan: Plan,
    node_id: str,
    caller: Caller,
    parameters: Mapping[str, object],
    upstream: Mapping[str, object],
    watermark: str | None,
) -> str:
    """`upstream` tells the rows of each sub-query that this one takes inputs from, and `watermark` where it starts."""
    query = plan.sub_queries[node_id]
    settings = project.datasource(caller, query.datasource).settings
    if query.sql is not None and settings.base_url is not None:
        # An API's table is given nothing of the statement's parameters.
        parameters = {}
    elif query.sql is not None and settings.url is not None:
        used = statement_of(query.sql, dialect_of(project, caller.tenant_id, query.datasource)).parameter_names
        parameters = {name: value for name, value in parameters.items() if name in used}
    reading = query.model_dump(
        exclude={*_INCIDENTAL, "datasource", "max_rows", "schema_version", "sink"}, exclude_defaults=True
    )
    cap = lowest_cap(query.max_rows, settings.max_rows)
    connection = _connection(project, caller, query.datasource)
    return _digest(
        caller.tenant_id,
        connection,
        reading,
        cap,
        dict(parameters),
        *_if_set(upstream=upstream, watermark=watermark, user=caller.user_id),
    )


def sinks_fingerprint(project: Project, plan: Plan, node_id: str, caller: Caller) -> str | None:
    """The tables that a sub-query writes its pages to, if any."""
    sinks = plan.page_sinks_of(node_id)
    if not sinks:
        return None
    return _digest([(sink.model_dump(), _connection(project, caller, sink.datasource)) for sink in sinks])


def rights_fingerprint(project: Project, caller: Caller, name: str) -> str:
    """The same only for callers who get the same rows of a datasource."""
    return _digest(str(project.folder), caller.tenant_id, _connection(project, caller, name))


def address_of(project: Project, caller: Caller, name: str) -> str | None:
    """A hash of where a datasource points, with no account or option. None on a machine that lacks its secrets."""
    try:
        settings = project.datasource(caller, name).settings
        url = parse_url(settings.url, Path(), name) if settings.url else None
    except ConfigError:
        return None
    database = url and (url.get_backend_name(), url.host or url.query.get("host"), url.port, url.database)
    api = urlsplit(settings.base_url or "")
    return _digest(database, api.netloc.rpartition("@")[2], api.path.rstrip("/"), settings.files, settings.adapter)


def _connection(project: Project, caller: Caller, name: str) -> tuple[object, ...] | None:
    """Where a datasource points, and what it shows. Passwords and headers are left out, so they can be rotated."""
    try:
        datasource = project.datasource(caller, name)
        settings = datasource.settings
        # SQLite paths stay relative, so that a project can move.
        url = settings.url and parse_url(settings.url, Path(), name)._replace(password=None).render_as_string()
    except ConfigError:
        # A machine that only starts Celery runs need not know the workers' secrets.
        return None
    visibility = settings.model_dump(include={"tables", "functions", "settings"}, exclude_defaults=True)
    if visibility:
        visibility["parameters"] = dict(datasource.tenant_parameters)
        # Before 0.3.0 the same `tables` could let other tenants' rows through, so those artifacts are read anew.
        visibility["release"] = "0.3.0"
    later_keys = _if_set(
        visibility=visibility,
        time_zone=datasource.time_zone,
        files=settings.files,
        stored_time_zone=settings.stored_time_zone,
    )
    return url, settings.base_url, settings.adapter, settings.options, *later_keys


def _if_set(**settings: object) -> list[tuple[str, object]]:
    """A setting that is not used leaves a hash as it was, so that requests stored without it can still be resumed."""
    return [(name, value) for name, value in settings.items() if value]


def _digest(*values: object) -> str:
    return hashlib.sha256(repr(_ordered(values)).encode()).hexdigest()[:32]


def _ordered(value: object) -> object:
    if isinstance(value, Mapping):
        return sorted((str(key), _ordered(item)) for key, item in value.items())
    if isinstance(value, list | tuple):
        return [_ordered(item) for item in value]
    return value
