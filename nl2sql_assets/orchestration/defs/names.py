"""Dagster's names for a project's tenants, plans, nodes and source tables."""

import hashlib
import keyword
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import dagster as dg
import sqlalchemy as sa

from nl2sql_assets.project.plan import ADHOC

LOCATION_NAME = "nl2sql_assets"
REQUEST_RESOURCE = "request"
IO_MANAGER = "nl2sql_io_manager"
PURGE = "purge"
PURGE_OP = "purge_results"
RESULT = "result"
CHECKS = {
    "not_truncated": "No row cap or page limit cut the rows short.",
    "no_warnings": "No column was retyped or renamed, and nothing else needs a look.",
}

PARTITION_TAG = "dagster/partition"
BACKFILL_TAG = "dagster/backfill"
# On a run: its request's id.
REQUEST_TAG = "nl2sql/request_id"
# On a run whose process holds its request from start to end: that run's id. A copy of the run inherits the tag.
HOLDER_TAG = "nl2sql/launched"
# On a run of a plan that a tenant asked for.
UNTRUSTED_TAG = "nl2sql/untrusted"
# On a run that a user asked for: the request that has the user's rights. A copy of the run has the same.
RIGHTS_TAG = "nl2sql/rights_of"
# On each op: the saved plan that it belongs to, or `adhoc`; and its node.
PLAN_TAG = "nl2sql/plan"
SUB_QUERY_TAG = "nl2sql/sub_query"
# On each op, where several projects may share an instance: whose it is.
PROJECT_TAG = "nl2sql/project"

# Our own jobs, and the words that Dagster refuses as a name.
_TAKEN = {
    *(ADHOC, PURGE, *keyword.kwlist),
    *("context", "conf", "config", "meta", "arg_dict", "dict", "input_arg_dict", "output_arg_dict"),
    *("int", "str", "float", "bool", "input", "output", "type"),
}


@dataclass(frozen=True)
class Names:
    """A project's name, if it has one, starts all of them, so that several projects fit in one code location."""

    project: str | None

    def of(self, name: str) -> str:
        """Of a job, op, group, resource or sensor. A project's name has no `__`, so no two projects meet."""
        return f"{self.project}__{name}" if self.project else name

    def job(self, plan_name: str) -> str:
        # A plan's name cannot start with '_', so this one is free.
        return self.of(f"_{plan_name}" if plan_name in _TAKEN else plan_name)

    def op(self, plan_name: str, node_id: str) -> str:
        name = f"{plan_name}__{node_id}"
        # Plan a__b with node c must not meet plan a with node b__c.
        if "__" in f"{plan_name}_":
            name = f"_{name}_{hashlib.sha256(plan_name.encode()).hexdigest()[:6]}"
        return self.of(name)

    def asset(self, *path: str) -> dg.AssetKey:
        return dg.AssetKey([self.project, *path] if self.project else path)

    def source(self, datasource: str, table: Sequence[str]) -> dg.AssetKey:
        """Has more parts than a plan's asset, so it is never one."""
        return self.asset("source", datasource, *table)

    def path_of(self, key: dg.AssetKey) -> Sequence[str]:
        """Without the project's name."""
        return key.path[1:] if self.project else key.path

    @property
    def partitions_name(self) -> str:
        return self.of("nl2sql_tenants")

    @property
    def partitions(self) -> dg.DynamicPartitionsDefinition:
        return dg.DynamicPartitionsDefinition(name=self.partitions_name)

    def register_tenant(self, instance: dg.DagsterInstance, tenant_id: str) -> None:
        """Without listing the others, of which there may be thousands."""
        if not instance.has_dynamic_partition(self.partitions_name, tenant_id):
            with suppress(sa.exc.IntegrityError):
                instance.add_dynamic_partitions(self.partitions_name, [tenant_id])

    def register_tenants(self, instance: dg.DagsterInstance, tenants: Iterable[str]) -> None:
        known = set(instance.get_dynamic_partitions(self.partitions_name))
        missing = [tenant_id for tenant_id in tenants if tenant_id not in known]
        if not missing:
            return
        try:
            instance.add_dynamic_partitions(self.partitions_name, missing)
        except sa.exc.IntegrityError:
            # Another process added some of them first.
            self.register_tenants(instance, missing)


# Of a project with no name.
tenant_partitions = Names(None).partitions
