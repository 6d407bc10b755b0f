"""The SQL dialect of a datasource, and a sub-query's SQL as parsed in it.

With no tenant, the datasource is taken as the first tenant that uses it has it.
"""

from nl2sql_assets.databases.connections import datasource_url, parser_dialect
from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.sql.duckdb_statement import duckdb_statement
from nl2sql_assets.sql.statement import Statement, shared_statement

_COMMON_DIALECTS = ("postgres", "mysql", "sqlite")


def dialect_of(project: Project, tenant_id: str | None, name: str) -> str | None:
    """The parser's dialect for a datasource. None if it is no database, or its URL is not known here."""
    backend = backend_of(project, tenant_id, name)
    return backend and parser_dialect(backend)


def backend_of(project: Project, tenant_id: str | None, name: str) -> str | None:
    tenant_id = tenant_id or project.first_user_of(name)
    if _is_files(project, tenant_id, name):
        return "duckdb"
    try:
        return datasource_url(project.datasource(project.caller(tenant_id), name)).get_backend_name()
    except ConfigError:
        return None


def statement_of(sql: str, dialect: str | None) -> Statement:
    """With no dialect to go by, the statement must be sound in one of the common ones."""
    for candidate in (dialect,) if dialect else _COMMON_DIALECTS:
        try:
            return shared_statement(sql, candidate)
        except ConfigError as error:
            refusal = error
    raise refusal


def statement_for(project: Project, tenant_id: str | None, name: str, sql: str) -> Statement:
    if _is_files(project, tenant_id, name):
        return duckdb_statement(sql)
    return statement_of(sql, dialect_of(project, tenant_id, name))


def _is_files(project: Project, tenant_id: str | None, name: str) -> bool:
    tenant_id = tenant_id or project.first_user_of(name)
    settings = project.datasource_settings(tenant_id, name) if tenant_id else project.config.datasources.get(name)
    return settings is not None and settings.files is not None
