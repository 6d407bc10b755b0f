"""A datasource as one tenant sees it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nl2sql_assets.project.config import OTHER_TABLES, DatasourceConfig, Limits, TableRule
from nl2sql_assets.project.ids import case_clash
from nl2sql_assets.project.parameters import RESERVED

TENANT = "<tenant_id>"
LOCATION_KEYS = ("url", "base_url", "files", "adapter")
# These hold credentials for one address, and must not go to another.
_CREDENTIAL_KEYS = ("headers", "oauth2")
S3_SCHEME = "s3://"
_POSTGRES = ("postgresql", "postgres")
_API_KEYS = {"http", "paginate", "max_pages", "reuse_seconds"}


@dataclass(frozen=True)
class Datasource:
    """The shared settings with the tenant's laid over them, and references filled in."""

    name: str
    folder: Path
    settings: DatasourceConfig = field(repr=False)
    tenant_id: str | None = None
    # The tenant's fixed parameters, with references filled in.
    tenant_parameters: Mapping[str, object] = field(default_factory=dict, repr=False)
    # None where neither the project nor the tenant sets one.
    time_zone: str | None = None
    # For files under an S3 prefix: endpoint_url, region, key and secret, where the project's store has them.
    s3_access: Mapping[str, str] = field(default_factory=dict, repr=False)
    # Whether another tenant reaches it at the same address.
    is_common: bool = False
    # The entries of `tables` and the `settings` that the tenant's own config gives.
    own_entries: frozenset[str] = frozenset()
    own_settings: frozenset[str] = frozenset()
    # For files: the places, as parts of a path, where the project keeps other rows than this datasource's.
    other_places: frozenset[tuple[str, ...]] = frozenset()
    # For a database that computes on this machine: the caller's limits, and where it may write.
    limits: Limits = field(default_factory=Limits.model_construct)
    scratch: Path | None = None

    @property
    def fixed_values(self) -> dict[str, object]:
        """What a `where` may use."""
        return {**self.tenant_parameters, RESERVED: self.tenant_id}

    @property
    def tenant_settings(self) -> set[str]:
        """The names of the `settings` whose values depend on who asks."""
        settings = self.settings.settings.items()
        return {name.lower() for name, value in settings if value.startswith(":") or name in self.own_settings}

    @property
    def has_tenant_settings(self) -> bool:
        return bool(self.tenant_settings)


def overlay(shared: DatasourceConfig | None, own: DatasourceConfig | None) -> dict[str, Any]:
    base = shared.model_dump(exclude_unset=True, by_alias=True) if shared else {}
    over = own.model_dump(exclude_unset=True, by_alias=True) if own else {}
    has_own_address = any(over.get(key) != base.get(key) for key in LOCATION_KEYS if key in over)
    if any(key in over for key in LOCATION_KEYS):
        base = {key: value for key, value in base.items() if key not in (*LOCATION_KEYS, *_CREDENTIAL_KEYS)}
    if "headers" in over:
        replaced = {name.lower() for name in over["headers"]}
        kept = {name: value for name, value in base.get("headers", {}).items() if name.lower() not in replaced}
        over["headers"] = kept | over["headers"]
    for key in {"options", "settings"} & over.keys():
        over[key] = base.get(key, {}) | over[key]
    if over.get("oauth2") is not None:
        over["oauth2"] = (base.get("oauth2") or {}) | over["oauth2"]
    if "tables" in over:
        over["tables"] = _overlaid_tables(base.get("tables", {}), over["tables"], has_own_address)
    return base | over


def _overlaid_tables(shared: dict[str, Any], own: dict[str, Any], has_own_address: bool) -> dict[str, Any]:
    """The tenant's list of tables, each with the keys of the shared entry that it does not set itself."""
    # Orders and public.orders are taken for orders, so that another spelling does not lose the rule.
    by_table = {name.rpartition(".")[2].casefold(): rule for name, rule in shared.items()}
    tables = {}
    for name, rule in own.items():
        alike = by_table.get(name.rpartition(".")[2].casefold(), shared.get(OTHER_TABLES, {}))
        tables[name] = shared.get(name, alike) | rule
    if OTHER_TABLES in own and not has_own_address:
        # In the shared database, "*" would otherwise lift the rules of the tables that the tenant does not name.
        named = {name.casefold() for name in own}
        tables |= {name: rule for name, rule in shared.items() if name.casefold() not in named}
    return tables


def address_of(shared: DatasourceConfig, own: DatasourceConfig | None) -> str:
    """Equal for two tenants who reach the same data. Beside an address of its own, a tenant's credentials count too."""
    giver = own if own and locations_of(own) else shared
    keys = (*LOCATION_KEYS, *_CREDENTIAL_KEYS) if giver is own else LOCATION_KEYS
    address = {key: getattr(giver, key) for key in keys if getattr(giver, key)}
    if giver is own and giver.oauth2:
        address["oauth2"] = giver.oauth2.model_dump()
    return repr(address)


def locations_of(settings: DatasourceConfig) -> list[str]:
    return [key for key in LOCATION_KEYS if getattr(settings, key) is not None]


def misplaced_key(settings: DatasourceConfig) -> tuple[str, str] | None:
    """`tables` or `settings` on a datasource that cannot enforce it, and why. A URL not yet filled in passes."""
    if not locations_of(settings):
        return None
    if settings.tables is not None and settings.adapter is not None:
        return "tables", "cannot be enforced on an adapter. Remove it: the adapter is handed the tenant."
    for entry, rule in (settings.tables or {}).items():
        if problem := _misplaced_in_entry(settings, entry, rule):
            return "tables", f"has the entry '{entry}', which {problem}"
    scheme = re.split("[+:]", (settings.url or "").strip())[0].lower()
    if settings.settings and scheme not in _POSTGRES and "$" not in scheme:
        return "settings", "applies only to PostgreSQL. Remove it."
    return None


def _misplaced_in_entry(settings: DatasourceConfig, entry: str, rule: TableRule) -> str | None:
    if settings.files is None and rule.options:
        return "takes options only for files. Remove them."
    if settings.base_url is None:
        keys = {key for key in _API_KEYS if getattr(rule, key) is not None}
        keys |= {key for column in rule.columns.values() for key in ("path", "param") if getattr(column, key)}
        return f"takes {min(keys)} only for an API. Remove it." if keys else None
    if entry == OTHER_TABLES or rule.http is None or not rule.columns:
        return "needs a name of its own, http and columns, as an API lists no tables. Add them."
    if rule.where is not None or any(role.where for role in (rule.roles or {}).values()):
        return 'takes no where. Send the tenant\'s value in the call, as in params: {org: "{{ tenant_id }}"}.'
    if not set(rule.hide) <= rule.columns.keys() or case_clash(rule.columns):
        return "hides a column that it does not have, or has two that differ only in case. Correct it."
    # In any letter case, as servers often take them.
    taken = [*rule.http.params, *re.findall(r"[?&]([^=&]+)", rule.http.path), *(rule.http.form or ())]
    taken += [*(rule.http.body if isinstance(rule.http.body, dict) else ()), rule.paginate and rule.paginate.param]
    for name, column in rule.columns.items():
        if column.param and column.param.lower() in (str(each).lower() for each in taken):
            return f"gives column '{name}' the param '{column.param}', though that is set already. Remove one."
        taken.append(column.param)
    return None


def place_of(location: str, folder: Path) -> tuple[str, ...]:
    """The parts of a folder's or a prefix's whole path."""
    if location.startswith(S3_SCHEME):
        return S3_SCHEME, *filter(None, location.removeprefix(S3_SCHEME).split("/"))
    return (folder / Path(location).expanduser()).resolve().parts


def kind_of(settings: DatasourceConfig) -> Literal["sql", "http"]:
    return "http" if settings.base_url is not None else "sql"


def allows_adhoc(settings: DatasourceConfig) -> bool:
    return not settings.writable if settings.allow_adhoc is None else settings.allow_adhoc
