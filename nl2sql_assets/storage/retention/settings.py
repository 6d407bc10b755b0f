"""The retention settings in force, and whether the store can honour them."""

import secrets
from datetime import datetime, timedelta

from nl2sql_assets.errors import ConfigError, ResultNotFound, StoreError
from nl2sql_assets.project.config import OTHER_TENANTS
from nl2sql_assets.storage.retention.inventory import Inventory, can_list
from nl2sql_assets.storage.workspace import Workspace
from nl2sql_assets.stores.protocol import LISTING_METHODS, REQUIRED_METHODS, lacking
from nl2sql_assets.stores.registry import check_options, configured_age, store_class


def check_store_settings(workspace: Workspace) -> None:
    """Refuse what the store cannot do. Reaches neither the store nor the state database."""
    project, store = workspace.project, workspace.given_store
    if store is None:
        check_options(project)
    elif isinstance(store, type) or lacking(store, REQUIRED_METHODS):
        raise ConfigError(f"results= takes a store object. Pass one that has {', '.join(REQUIRED_METHODS)}.")
    if not lacking(store_class(project) if store is None else store, LISTING_METHODS):
        return
    for tenant_id, tenant in project.config.tenants.items():
        if tenant_id in project.faulty_tenants:
            continue
        has_own_age = "max_age_days" in tenant.model_fields_set
        # from_config may return an object with more methods than its class has.
        if (has_own_age or tenant.max_bytes is not None) and not can_list(workspace):
            raise project.document.error(
                ("tenants", tenant_id, "max_age_days" if has_own_age else "max_bytes"),
                "this needs a store with list(prefix) and delete(key). "
                f"Add them to {type(workspace.results).__name__}, or remove this setting.",
            )


def max_age_days(workspace: Workspace, tenant_id: str | None) -> float | None:
    """The tenant's own age, else the store's. None is for ever."""
    tenants = workspace.project.config.tenants
    tenant = tenants.get(tenant_id, tenants.get(OTHER_TENANTS)) if tenant_id else None
    if tenant and "max_age_days" in tenant.model_fields_set:
        return tenant.max_age_days
    if workspace.given_store is None:
        age = configured_age(workspace.project, workspace.results)
    else:
        age = getattr(workspace.given_store, "max_age_days", None)
    if age is not None and (isinstance(age, bool) or not isinstance(age, int | float) or not age >= 0):
        raise ConfigError(f"The store's max_age_days is {age!r}. Make it a number of days, 0 or more, or None.")
    return age


def expiry(workspace: Workspace, tenant_id: str, written_at: datetime | None) -> datetime | None:
    age = max_age_days(workspace, tenant_id)
    return None if age is None or written_at is None else written_at + timedelta(days=age)


def probe_store(workspace: Workspace) -> None:
    """Write, read, list and remove a small file. A store that cannot delete is only asked for one."""
    files = workspace.artifacts.files
    # Beside the tenants' folders, where a policy that allows results allows this too.
    key = f"{workspace.artifacts.template.prefix()}_probe-{secrets.token_hex(8)}"
    if files.exists(key):
        raise _misbehaves("claims to have a file that was never written")
    if not can_list(workspace):
        return
    inventory, content = Inventory(workspace, "The check"), secrets.token_bytes(32)
    files.write(key, [content])
    try:
        if b"".join(files.chunks(key)) != content:
            raise _misbehaves("returned other bytes than were written")
        if [file.key for file in inventory.files(key)] != [key]:
            raise _misbehaves("does not list a file that was just written")
    except ResultNotFound:
        raise _misbehaves("lost a file that was just written") from None
    finally:
        inventory.delete([key])
    if files.exists(key):
        raise _misbehaves(f"still has {key} after deleting it")


def _misbehaves(how: str) -> StoreError:
    return StoreError(f"The result store {how}. Check storage.results, or test its class with the conformance kit.")
