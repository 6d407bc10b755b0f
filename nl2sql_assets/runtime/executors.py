"""What each executor needs of the config, and of its broker."""

from importlib.util import find_spec

from nl2sql_assets.databases.connections import parse_url
from nl2sql_assets.errors import ConfigError, Nl2sqlError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.workspace import Workspace

BROKER_DOWN = "The Redis broker cannot be reached. Check the server and execution.broker_url."


def check_execution(workspace: Workspace) -> None:
    """Refuse an executor that cannot work with the rest of the setup."""
    project = workspace.project
    config, error = project.config, project.document.error
    executor = config.execution.executor
    if executor != "in_process" and workspace.given_store is not None:
        raise ConfigError(
            f"A store object cannot reach the {executor} executor's processes. "
            "Name its class in storage.results.type, or use executor: in_process."
        )
    if config.execution.instance_url is not None:
        _require_postgres(project, ("execution", "instance_url"), config.execution.instance_url)
    needs_extra = executor == "celery" or config.execution.instance_url is not None
    if needs_extra and not (find_spec("dagster_celery") and find_spec("dagster_postgres")):
        raise error(
            ("execution",), "this needs the extra 'celery'. In a clone of nl2sql-assets, run: pip install '.[celery]'"
        )
    if executor != "celery":
        return
    if project.store_type() == "local":
        raise error(
            ("execution", "executor"),
            "Celery workers share no disk, so they cannot use the local store. Set storage.results to s3.",
        )
    for key, why in (("broker_url", "Redis, to reach its workers"), ("instance_url", "PostgreSQL, shared by all")):
        if getattr(config.execution, key) is None:
            raise error(("execution", key), f"the celery executor needs {why}. Add this key.")
    if not broker_url(project).startswith(("redis://", "rediss://")):
        raise error(("execution", "broker_url"), "this must be a redis:// or rediss:// URL.")
    if config.storage.state_url is not None:
        _require_postgres(project, ("storage", "state_url"), config.storage.state_url)


def check_broker(workspace: Workspace) -> None:
    check_execution(workspace)
    import redis

    try:
        with redis.Redis.from_url(broker_url(workspace.project), socket_timeout=10) as broker:
            broker.ping()
    except (redis.RedisError, ValueError):
        raise Nl2sqlError(BROKER_DOWN) from None


def broker_url(project: Project) -> str:
    return str(project.environment.resolve(project.config.execution.broker_url, ("execution", "broker_url")))


def _require_postgres(project: Project, at: tuple[str, str], text: str) -> None:
    url = parse_url(project.environment.resolve(text, at), project.folder, ".".join(at))
    if url.get_backend_name() != "postgresql":
        raise project.document.error(at, "every machine must reach this database, so use a postgresql:// URL.")
