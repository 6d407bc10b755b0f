"""The tenants, as Dagster's partitions."""

from collections.abc import Iterable

import dagster as dg
import sqlalchemy as sa

PARTITION_TAG = "dagster/partition"
PARTITIONS_NAME = "nl2sql_tenants"
tenant_partitions = dg.DynamicPartitionsDefinition(name=PARTITIONS_NAME)


def register_tenants(instance: dg.DagsterInstance, tenants: Iterable[str]) -> None:
    known = set(instance.get_dynamic_partitions(PARTITIONS_NAME))
    missing = [tenant_id for tenant_id in tenants if tenant_id not in known]
    if not missing:
        return
    try:
        instance.add_dynamic_partitions(PARTITIONS_NAME, missing)
    except sa.exc.IntegrityError:
        # Another process added some of them first.
        register_tenants(instance, missing)
