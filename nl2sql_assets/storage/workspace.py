"""A project with its store and state database, each opened when first used."""

from functools import cached_property
from typing import TYPE_CHECKING

from nl2sql_assets.errors import ConfigError
from nl2sql_assets.project.folder import Project
from nl2sql_assets.storage.artifacts.reader import ResultReader
from nl2sql_assets.storage.artifacts.store import ArtifactStore
from nl2sql_assets.storage.artifacts.template import PathTemplate
from nl2sql_assets.stores.protocol import ResultStore
from nl2sql_assets.stores.registry import build_store

# Reading results needs no SQLAlchemy, so these are imported where they are built.
if TYPE_CHECKING:
    from nl2sql_assets.storage.state.database import StateDatabase
    from nl2sql_assets.storage.state.leases import Leases
    from nl2sql_assets.storage.state.requests import Requests


class Workspace:
    # The user whose requests are all that it shows, as the service has it for a call.
    user_id: str | None = None

    def __init__(self, project: Project, results: ResultStore | None = None) -> None:
        self.project = project
        self.given_store = results
        self.scratch = project.storage_path / "scratch"
        try:
            PathTemplate(project.config.results.path_template).check_for_project()
        except ConfigError as error:
            raise project.document.error(("results", "path_template"), str(error)) from None

    @cached_property
    def results(self) -> ResultStore:
        return build_store(self.project) if self.given_store is None else self.given_store

    @cached_property
    def artifacts(self) -> ArtifactStore:
        return ArtifactStore(self.results, self.project.config.results.path_template, scratch=self.scratch)

    def reader(self, tenant_id: str) -> ResultReader:
        # A tenant that has left the config can still be read.
        zone = self.project.caller(tenant_id).time_zone if self.project.has_tenant(tenant_id) else None
        return ResultReader(self.artifacts, tenant_id, zone or self.project.config.time_zone)

    def shows(self, asker_id: str | None) -> bool:
        """Whether it shows an unpublished request of this user's."""
        return True

    def tenant_ids(self) -> list[str]:
        """Those that are listed, and under "*" those that have asked."""
        from nl2sql_assets.storage.state.tenants import seen_tenants

        seen = seen_tenants(self.state) if self.project.takes_any_tenant else []
        return list(dict.fromkeys([*self.project.tenant_ids, *filter(self.project.has_tenant, seen)]))

    def close(self) -> None:
        if "state" in vars(self):
            self.state.close()

    def is_published(self, tenant_id: str, request_id: str) -> bool:
        return self.artifacts.files.exists(self.artifacts.template.manifest_key(tenant_id, request_id))

    @cached_property
    def state(self) -> "StateDatabase":
        import sqlalchemy as sa

        from nl2sql_assets.databases.connections import parse_url
        from nl2sql_assets.storage.state.database import StateDatabase

        config = self.project.config
        for at, text in (
            (("storage", "state_url"), config.storage.state_url),
            (("execution", "instance_url"), config.execution.instance_url),
        ):
            if text is not None:
                resolved = self.project.environment.resolve(text, at)
                return StateDatabase(parse_url(resolved, self.project.folder, ".".join(at)))
        return StateDatabase(sa.URL.create("sqlite", database=str(self.project.storage_path / "state.db")))

    @cached_property
    def leases(self) -> "Leases":
        from nl2sql_assets.storage.state.leases import Leases

        return Leases(self.state)

    @cached_property
    def requests(self) -> "Requests":
        from nl2sql_assets.storage.state.requests import Requests

        return Requests(self.state)
