"""The shape of nl2sql.yaml."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, StrictBool

from nl2sql_assets.project.auth import AuthConfig
from nl2sql_assets.project.cron import Cron
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.project.http_spec import HttpCall, Paginate
from nl2sql_assets.project.model import Age, BlankIsEmpty, Count, Duration, Model, OneOrMore, Positive
from nl2sql_assets.project.time_zone import TimeZone
from nl2sql_assets.project.type_names import canonical_type_name

DEFAULT_PATH_TEMPLATE = "<tenant_id>/<request_id>/<sub_query_id>.parquet"
OTHER_TABLES = "*"
OTHER_TENANTS = "*"
# What a statement calls the datasource of the operator's views.
VIEWS = "views"


def _not_blank(where: str | None) -> str | None:
    if not (where or "").strip():
        raise ValueError('is empty. Write a condition, such as "1 = 1" for every row.')
    return where


def _function_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_]\w*(\.[A-Za-z_]\w*)?", name, re.ASCII):
        raise ValueError("must be a function's name, such as fiscal_quarter or reports.fiscal_quarter.")
    if name.lower().rpartition(".")[2] == "set_config":
        raise ValueError("would let a plan change the session's settings. Remove it.")
    return name


class ColumnRule(Model):
    """What a database or a file cannot say of a column."""

    type: Annotated[str, AfterValidator(canonical_type_name)] | None = None
    """Its type in a statement, as in a sub-query's types."""
    description: str | None = None
    """For the catalog. Default: the database's comment."""
    references: str | None = None
    """The key that it refers to, as datasource.table.column."""
    sample: StrictBool = True
    """False keeps its values out of the catalog and of warnings."""
    path: str | None = None
    """For an API: a JMESPath into the record. Default: the key of this name."""
    param: str | None = None
    """For an API: the query parameter that asks for the records in which it equals a value."""


class RoleRule(Model):
    """What one role may see of a table, within what the table's entry lets through."""

    where: Annotated[str | None, AfterValidator(_not_blank)] = None
    """It may also use :user_id and the token's parameters."""
    hide: list[str] = []


class TableRule(Model):
    """What a tenant may see of one table or view."""

    where: Annotated[str | None, AfterValidator(_not_blank)] = None
    """The tenant's rows, as SQL. It may use :tenant_id and the tenant's fixed parameters. Default: all."""
    shared: StrictBool = False
    """Every tenant may see these rows, so the entry needs no where that depends on who asks."""
    hide: list[str] = []
    """Columns that plans cannot see."""
    description: str | None = None
    """For the catalog. Default: the database's comment."""
    columns: Annotated[dict[str, Annotated[ColumnRule, BlankIsEmpty]], BlankIsEmpty] = {}
    """Types and descriptions, by column. Columns that are not named here are seen too."""
    roles: Annotated[dict[str, Annotated[RoleRule, BlankIsEmpty]] | None, BlankIsEmpty] = None
    """A user sees the table only with one of these roles. The first here that the user has applies."""
    primary_key: Annotated[list[str], OneOrMore] = []
    """The columns that tell its rows apart. Default: the database's."""
    sample: StrictBool = True
    """False keeps its columns' values out of the catalog and of warnings."""
    options: FileOptions | None = None
    """For a file: laid over the datasource's options, key by key."""
    http: HttpCall | None = None
    """For an API: the call that gives its records. Only `columns` exist."""
    paginate: Paginate | None = None
    max_pages: Positive | None = None
    """For an API: a statement that needs more calls fails. Default: 10,000."""
    reuse_seconds: Duration | Literal[0] | None = None
    """For an API: borrow this tenant's records of an equal call that is younger than this."""

    @property
    def restricts(self) -> bool:
        return self.where is not None or bool(self.hide) or self.roles is not None


class DeniedRule(TableRule):
    """Of a table that this caller may not name. It keeps its entry, or "*" would show it."""

    # The token's value that its rule needs, where that is the reason.
    needs: str | None = None


class OAuth2Config(Model):
    """How an HTTP API's tokens are fetched: by client credentials, or by the refresh grant if there is a refresh_token.

    A tenant may give single keys, so none is required here. The project checks that each tenant's whole is complete.
    """

    token_url: str | None = Field(None, repr=False)
    """The authorization server's token endpoint."""
    client_id: str | None = None
    client_secret: str | None = Field(None, repr=False)
    scope: str | None = None
    """Scopes, separated by spaces."""
    refresh_token: str | None = Field(None, repr=False)
    parameters: Annotated[dict[str, str], BlankIsEmpty] = Field({}, repr=False)
    """Added to the token call, such as audience."""

    def missing_key(self) -> str | None:
        needed = ["token_url", "client_id"]
        if self.refresh_token is None:
            needed.append("client_secret")
        return next((key for key in needed if getattr(self, key) is None), None)


class DatasourceConfig(Model):
    """A database (url), an HTTP API (base_url), a folder of files (files) or an adapter of your own (adapter)."""

    url: str | None = None
    """A SQLAlchemy URL. SQLite paths are relative to the project folder."""
    base_url: str | None = None
    """The origin, and optional path prefix, of an HTTP API."""
    files: str | None = None
    """A folder or an s3:// prefix, in which <tenant_id> stands for the tenant. Each file in it is a table."""
    adapter: str | None = None
    """A class of your own, as pkg.module:Class."""
    description: str | None = None
    """For the catalog."""
    options: Annotated[dict[str, Any], BlankIsEmpty] = {}
    """Keyword arguments for the adapter class. For files: what a file cannot tell, such as its encoding."""
    headers: Annotated[dict[str, str], BlankIsEmpty] = {}
    """Headers sent with every HTTP call."""
    oauth2: OAuth2Config | None = None
    """Fetches the bearer token that is sent with every HTTP call."""
    stored_time_zone: TimeZone | None = None
    """The zone in which its timestamps without a zone were written. They are then stored as instants."""
    max_rows: Count | None = None
    """Reading stops at this many rows. If there were more, a result is marked truncated, and any other use fails."""
    timeout_seconds: Duration | None = None
    """How long a whole sub-query may take."""
    max_concurrent: Positive | None = None
    """How many sub-queries may read it at once, over all runs."""
    max_attempts: Positive = 5
    """How often an HTTP call is tried after connection errors, 429 and 5xx."""
    max_response_bytes: Positive = 256 << 20
    """The largest HTTP response, decompressed."""
    writable: StrictBool = False
    """Whether sinks may write to it."""
    tenants: list[str] | None = None
    """The tenants that it serves. Default: all."""
    allow_adhoc: StrictBool | None = None
    """Whether ad-hoc plans may use it. Default: true, unless it is writable."""
    fast_path: StrictBool = True
    """False forces the generic, row-by-row way of reading."""
    tables: Annotated[dict[str, Annotated[TableRule, BlankIsEmpty]] | None, BlankIsEmpty] = None
    """All that plans may see, by table or schema.table. "*" is every other table of the default schema."""
    shared: StrictBool = False
    """With no tables: every tenant may see all of it, so a sub-query need not say who asks."""
    functions: list[Annotated[str, AfterValidator(_function_name)]] = []
    """Functions that plans may call under tables or settings, beyond the built-in safe ones."""
    settings: Annotated[dict[str, str], BlankIsEmpty] = {}
    """PostgreSQL settings for each sub-query's transaction. A value may be :tenant_id or a tenant's :parameter."""


class View(Model):
    """A definition that statements read as views.<name>, with their caller's rights."""

    sql: str
    """A statement that names each table's datasource. It may use :tenant_id and fixed parameters."""
    description: str | None = None
    """For the catalog."""


class Limits(Model):
    """What one request may take. One that goes past a limit fails."""

    timeout_seconds: Duration | None = None
    """From the request's start to its manifest."""
    memory_mb: Positive | None = None
    """What its combine may hold, and each of its sub-queries."""
    scratch_mb: Positive | None = None
    """All that the request writes: spools, spills, artifacts and results."""
    cell_mb: Positive | None = None
    """One value, in a sub-query's rows or in a result."""


class TenantConfig(Model):
    limits: Annotated[Limits, BlankIsEmpty] = Limits()
    """Laid over the project's limits, key by key."""
    time_zone: TimeZone | None = None
    """Overrides the project's."""
    max_age_days: Age | None = None
    """Overrides the store's. An explicit null keeps this tenant's results for ever."""
    max_bytes: Count | None = None
    """At or over this many stored bytes, the tenant starts no new request."""
    token: str | list[str] | None = None
    """Selects this tenant in the results service. With a list, the old one and the new one can overlap."""
    disabled: StrictBool = False
    """Shuts the tenant out: no token is taken for it, and no schedule runs for it."""
    parameters: Annotated[dict[str, Any], BlankIsEmpty] = {}
    """Values fixed for this tenant; a run cannot override them."""
    datasources: Annotated[dict[str, Annotated[DatasourceConfig, BlankIsEmpty]], BlankIsEmpty] = {}
    """Laid over the shared datasources, key by key."""


class StoreConfig(Model):
    """Where results are kept. Keys other than type belong to that store."""

    model_config = ConfigDict(extra="allow")

    type: str = "local"
    """local, s3, a registered name, or pkg.module:Class."""


class StorageConfig(Model):
    path: str = ".nl2sql"
    """The folder for results/, scratch/, state.db and dagster/."""
    results: Annotated[StoreConfig, BlankIsEmpty] = StoreConfig()
    purge_schedule: Cron = "0 3 * * *"
    """When Dagster purges old results, in UTC."""
    history_days: Age | None = None
    """The purge deletes ended Dagster runs that are older than this. Default: it keeps them."""
    state_url: str | None = None
    """The state database, SQLite or PostgreSQL. Default: state.db in the storage folder."""


class ResultsConfig(Model):
    path_template: str = DEFAULT_PATH_TEMPLATE
    """The key of each artifact."""
    fetch_batch_size: Positive = 10_000
    """Rows fetched from a database at a time."""
    preview_rows: Count = 20
    """Rows of each result that a run returns."""
    memory_budget_mb: Positive | None = 2000
    """A combine that needs more than this spills to the scratch folder."""
    service_url: str | None = None
    """The results service as browsers reach it, for links from Dagster."""


class ExecutionConfig(Model):
    executor: Literal["in_process", "multiprocess", "celery"] = "in_process"
    max_concurrent: Positive | None = None
    """Steps at a time: per run for multiprocess, per worker for celery. Default: the number of cores.

    For in_process, sub-queries at a time per run. Default: 4.
    """
    pushdown: Literal[0, 1, 2, 3] = 3
    """What a statement leaves to its sources: 1 is columns and filters, 2 also keys, 3 also joins and aggregates."""
    broker_url: str | None = None
    """Celery's Redis broker."""
    instance_url: str | None = None
    """PostgreSQL for Dagster's own storage and, unless state_url is set, the state database."""
    max_runs_per_tenant: Positive | None = None
    """Further runs of a tenant wait."""


def _origin(site: str) -> str:
    if not re.fullmatch(r"https?://([A-Za-z0-9.-]+|\[[0-9a-f:]+\])(:\d+)?/?", site):
        raise ValueError("must be a site's scheme and host, such as https://app.example.com.")
    return site.lower().rstrip("/")


class ServiceConfig(Model):
    """What the service lets a tenant's token do, beyond reading results."""

    runs: Literal["none", "saved", "adhoc"] = "none"
    """The plans that may be run over HTTP and MCP. adhoc includes saved."""
    workers: Positive | None = None
    """Requests at a time, not counting those that wait for a datasource. Default: the number of cores."""
    drain_seconds: Duration | Literal[0] = 30.0
    """After SIGTERM, how long running requests may take to end. The others go back to the queue."""
    metrics_token: str | None = Field(default=None, repr=False)
    """The bearer token for /metrics."""
    max_waiting_per_tenant: Positive = 20
    """A tenant with this many requests waiting is told to try again later."""
    origins: list[Annotated[str, AfterValidator(_origin)]] = []
    """The sites that may call from a browser or frame a link, such as https://app.example.com."""


def _project_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9]*(_[A-Za-z0-9]+)*", name):
        raise ValueError("a name is letters and digits, with single underscores between them, such as eu_shop")
    return name


class Config(Model):
    """An nl2sql-assets project."""

    name: Annotated[str, AfterValidator(_project_name)] | None = None
    """Starts the names of its partitions, assets, jobs and resources, so that projects can share a Dagster."""
    tenants: Annotated[dict[str, Annotated[TenantConfig, BlankIsEmpty]], BlankIsEmpty]
    """By id. "*" is for any tenant that a valid token names and that is not listed."""
    datasources: Annotated[dict[str, Annotated[DatasourceConfig, BlankIsEmpty]], BlankIsEmpty]
    auth: AuthConfig | None = None
    views: Annotated[dict[str, View], BlankIsEmpty] = {}
    time_zone: TimeZone | None = None
    """The zone in which SQL turns instants into days, such as Europe/Berlin. Default: UTC, or a URL's own."""
    limits: Annotated[Limits, BlankIsEmpty] = Limits()
    storage: Annotated[StorageConfig, BlankIsEmpty] = StorageConfig()
    results: Annotated[ResultsConfig, BlankIsEmpty] = ResultsConfig()
    execution: Annotated[ExecutionConfig, BlankIsEmpty] = ExecutionConfig()
    service: Annotated[ServiceConfig, BlankIsEmpty] = ServiceConfig()
