"""A project folder: its checked config, its tenants' view of it, and its plan files."""

import os
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

from nl2sql_assets.errors import ConfigError, nearest
from nl2sql_assets.project.auth import User
from nl2sql_assets.project.caller import Caller
from nl2sql_assets.project.config import OTHER_TENANTS, Config, DatasourceConfig, Limits, OAuth2Config, TenantConfig
from nl2sql_assets.project.config_files import CONFIG_FILE, ConfigFiles, read_config
from nl2sql_assets.project.datasource import (
    LOCATION_KEYS,
    S3_SCHEME,
    TENANT,
    Datasource,
    address_of,
    locations_of,
    misplaced_key,
    overlay,
    place_of,
)
from nl2sql_assets.project.document import KeyPath
from nl2sql_assets.project.environment import REFERENCE, Environment, refuse_bare_references
from nl2sql_assets.project.file_options import FileOptions
from nl2sql_assets.project.ids import case_clash, check_name, check_token, is_token
from nl2sql_assets.project.loading import read_plan
from nl2sql_assets.project.model import parse_model
from nl2sql_assets.project.parameters import check_declared
from nl2sql_assets.project.plan import Plan
from nl2sql_assets.project.rights import tables_for
from nl2sql_assets.project.split import RESULTS
from nl2sql_assets.project.views import Views

PLAN_SUFFIXES = (".yaml", ".yml", ".json")
# With more, the mistake is not one tenant's.
_MOST_FAULTY_TENANTS = 20
# Filled in only when used, so that one tenant's missing secret stops no other tenant.
_RESOLVED_ON_USE = frozenset(
    {
        *LOCATION_KEYS,
        "headers",
        "oauth2",
        "options",
        "token",
        "secret",
        "metrics_token",
        "parameters",
        "state_url",
        "broker_url",
        "instance_url",
    }
)

# Keys of a datasource that mean something only with one of these kinds of location.
_NEEDS_LOCATION = {
    "headers": ["base_url"],
    "oauth2": ["base_url"],
    "options": ["adapter", "files"],
    "writable": ["url"],
}


_NO_SETTINGS = DatasourceConfig.model_construct()
_UNTRUSTED_LIMITS = Limits(timeout_seconds=300, memory_mb=2000, scratch_mb=10_000, cell_mb=16)


def project_folder(given: str | os.PathLike[str] | None) -> Path:
    return Path(given or os.environ.get("NL2SQL_PROJECT") or ".").expanduser().resolve()


class Project:
    def __init__(self, source: str | os.PathLike[str] | ConfigFiles | None = None, *, tolerant: bool = False) -> None:
        """If it is `tolerant`, a tenant whose entry has a mistake is shut out, and listed in `faulty_tenants`."""
        self.files = source if isinstance(source, ConfigFiles) else read_config(project_folder(source))
        self.folder, self.version, self.document = self.files.folder, self.files.version, self.files.document
        self.environment = Environment(self.files.variables, self.document)
        self.faulty_tenants: dict[str, ConfigError] = {}
        while True:
            try:
                self._load()
                return
            except ConfigError as error:
                tenant_id = str(error.path[1]) if len(error.path) > 1 and error.path[0] == "tenants" else None
                has_room = tolerant and len(self.faulty_tenants) < _MOST_FAULTY_TENANTS
                if tenant_id is None or tenant_id in self.faulty_tenants or not has_room:
                    raise
                self.faulty_tenants[tenant_id] = error

    @cached_property
    def tenant_ids(self) -> Collection[str]:
        """Those that are listed, and not shut out. `Workspace.tenant_ids` also has those that tokens have named."""
        listed = {
            name: each for name, each in self.config.tenants.items() if name != OTHER_TENANTS and not each.disabled
        }
        return listed.keys()

    @property
    def takes_any_tenant(self) -> bool:
        return OTHER_TENANTS in self.config.tenants and not self.config.tenants[OTHER_TENANTS].disabled

    @property
    def tenant_entries(self) -> list[str]:
        """For checks, in which "*" stands for all the tenants that it takes."""
        return [*self.tenant_ids, *[OTHER_TENANTS] * self.takes_any_tenant]

    def has_tenant(self, tenant_id: str) -> bool:
        """Whether it may ask."""
        is_unlisted = is_token(tenant_id) and tenant_id.lower() not in self._listed_in_lower_case
        return tenant_id in self.tenant_ids or (is_unlisted and self.takes_any_tenant)

    def entry_of(self, tenant_id: str) -> str:
        if tenant_id in self.config.tenants:
            return tenant_id
        if not self.has_tenant(check_token(tenant_id, "tenant id")):
            raise ConfigError(
                f"There is no tenant '{tenant_id}' in {CONFIG_FILE}. {nearest(tenant_id, self.tenant_ids)}"
            )
        return OTHER_TENANTS

    def tenant(self, tenant_id: str) -> TenantConfig:
        return self.config.tenants[self.entry_of(tenant_id)]

    def caller(self, tenant_id: str, *, untrusted: bool = False, user: User | None = None) -> Caller:
        tenant = self.tenant(tenant_id)
        limits = _UNTRUSTED_LIMITS if untrusted else Limits()
        for given in (self.config.limits, tenant.limits):
            limits = limits.model_copy(update=given.model_dump(exclude_unset=True))
        parameters = {**tenant.parameters, **(user.fixed_parameters if user else {})}
        time_zone = (user and user.time_zone) or tenant.time_zone or self.config.time_zone
        return Caller(tenant_id, parameters, time_zone, limits, untrusted, user)

    def stand_in(self, tenant_id: str, role: str | None = None) -> Caller:
        """For checks: a caller who has a value for all that a token would give."""
        auth = self.config.auth
        user = (
            User("0", None if role is None else (role,), dict.fromkeys(auth.claims.parameters, "0")) if auth else None
        )
        return self.caller(tenant_id, user=user)

    def fixed_parameters(self, caller: Caller) -> dict[str, Any]:
        """With references filled in."""
        claimed = caller.user.fixed_parameters if caller.user else {}
        written = {name: value for name, value in caller.parameters.items() if name not in claimed}
        return self.environment.resolve(written, ("tenants", self.entry_of(caller.tenant_id), "parameters")) | claimed

    def datasource_settings(self, tenant_id: str, name: str) -> DatasourceConfig | None:
        """The tenant's settings with references unfilled, or None if it is not given this datasource."""
        settings = self._overlaid(self.entry_of(tenant_id), name)
        if settings is None or (settings.tenants is not None and tenant_id not in settings.tenants):
            return None
        return settings if locations_of(settings) else None

    def users_of(self, name: str) -> list[str]:
        """The tenants that are given this datasource. Remembered, or each sub-query would go through all tenants."""
        if name not in self._users:
            unlisted = [each for each in self.config.datasources[name].tenants or () if self.has_tenant(each)]
            tenants = dict.fromkeys([*self.config.tenants, *unlisted])
            self._users[name] = [each for each in tenants if self.datasource_settings(each, name)]
        return self._users[name]

    def first_user_of(self, name: str) -> str:
        """Empty if there is none."""
        return next(iter(self.users_of(name)), "") if name in self.config.datasources else ""

    def means_answers(self, name: str) -> bool:
        """Whether a statement's table in this datasource is an earlier answer."""
        return name.lower() == RESULTS and RESULTS not in map(str.lower, self.config.datasources)

    def written_datasource(self, caller: Caller, name: str) -> Datasource:
        """With references unfilled, for the checks that a machine without the secrets can make too."""
        tenant_id = caller.tenant_id
        if self.means_answers(name):
            return Datasource(name, self.folder, _NO_SETTINGS, tenant_id)
        settings = self.datasource_settings(tenant_id, name)
        if settings is None:
            raise ConfigError(f"Tenant '{tenant_id}' is not given datasource '{name}'. See {CONFIG_FILE}.")
        entry = self.entry_of(tenant_id)
        # What "*" gives is no tenant's own.
        own = (entry != OTHER_TENANTS and self.tenant(entry).datasources.get(name)) or _NO_SETTINGS
        if settings.tables and self.config.auth:
            missing = frozenset(self.config.auth.parameter_names - caller.parameters.keys())
            settings = self._with_rights(entry, name, caller.user.roles if caller.user else None, missing)
        return Datasource(
            name,
            self.folder,
            settings,
            tenant_id,
            caller.parameters,
            caller.time_zone,
            is_common=self._is_common(tenant_id, name, settings),
            own_entries=frozenset(own.tables or ()),
            own_settings=frozenset(own.settings),
            limits=caller.limits,
            scratch=self.storage_path / "scratch",
        )

    def datasource(self, caller: Caller, name: str) -> Datasource:
        written = self.written_datasource(caller, name)
        tenant_id, settings = caller.tenant_id, written.settings
        resolved = {
            key: self.environment.resolve(getattr(settings, key), self.setting_path(tenant_id, name, key))
            for key in settings.model_fields_set & _RESOLVED_ON_USE
        }
        if settings.oauth2 is not None:
            at = self.setting_path(tenant_id, name, "oauth2")
            resolved["oauth2"] = OAuth2Config(**self.environment.resolve(settings.oauth2.model_dump(), at))
        settings = settings.model_copy(update=resolved)
        if settings.files is not None:
            parse_model(FileOptions, settings.options, self.document, self.setting_path(tenant_id, name, "options"))
        return replace(
            written,
            settings=settings,
            tenant_parameters=self.fixed_parameters(caller),
            s3_access=self._s3_access() if (settings.files or "").startswith(S3_SCHEME) else {},
            other_places=self._places if settings.files is not None else frozenset(),
        )

    def store_type(self) -> str:
        return str(self.environment.resolve(self.config.storage.results.type, ("storage", "results", "type")))

    def setting_path(self, tenant_id: str, name: str, key: str) -> KeyPath:
        """Where the tenant's value for one key of a datasource is written."""
        own = self.tenant(tenant_id).datasources.get(name)
        parents = ("tenants", self.entry_of(tenant_id)) if own and key in own.model_fields_set else ()
        return (*parents, "datasources", name, key)

    def plan_files(self) -> dict[str, list[Path]]:
        """The files under plans/, by plan name. Files whose names clash are listed together."""
        by_folded: dict[str, list[Path]] = {}
        plans = self.folder / "plans"
        for path in sorted(plans.iterdir()) if plans.is_dir() else []:
            if path.suffix.lower() in PLAN_SUFFIXES and not path.name.startswith("."):
                by_folded.setdefault(path.stem.lower(), []).append(path)
        return {path.stem: paths for paths in by_folded.values() for path in paths}

    def plan(self, name: str, files: dict[str, list[Path]] | None = None) -> Plan:
        files = self.plan_files() if files is None else files
        if name not in files:
            raise ConfigError(f"There is no plan {name!r} in {self.folder / 'plans'}. {nearest(name, files)}")
        origins = [f"plans/{path.name}" for path in files[name]]
        if len(origins) > 1:
            raise ConfigError(f"{' and '.join(origins)} give the same plan name. Rename or remove one.")
        try:
            check_name(name, "plan name")
        except ConfigError as error:
            raise ConfigError(f"{origins[0]}: {error} Rename the file.") from None
        plan = read_plan(files[name][0], origins[0], name)
        plan._table_paths = list(dict.fromkeys(self.views.tables_behind(plan.table_paths)))
        return plan

    def _load(self) -> None:
        refuse_bare_references(self.document, self.faulty_tenants)
        self.config = parse_model(Config, self._settings(), self.document)
        self.views = Views(self.config, self.document)
        self.storage_path = self.folder / Path(self.config.storage.path).expanduser()
        self._users: dict[str, list[str]] = {}
        self._addresses: dict[str, Counter[str]] = {}
        self._listed_in_lower_case = set(map(str.lower, self.config.tenants))
        self._overlaid = lru_cache(maxsize=1024)(self._overlay)
        self._with_rights = lru_cache(maxsize=256)(self._apply_rights)
        self._check_names()
        self._check_datasources()

    def _overlay(self, entry: str, name: str) -> DatasourceConfig | None:
        shared, own = self.config.datasources.get(name), self.config.tenants[entry].datasources.get(name)
        return DatasourceConfig.model_validate(overlay(shared, own)) if own else shared

    def _apply_rights(
        self, entry: str, name: str, roles: tuple[str, ...] | None, missing: frozenset[str]
    ) -> DatasourceConfig:
        settings = self._overlaid(entry, name) or _NO_SETTINGS
        return settings.model_copy(update={"tables": tables_for(settings.tables or {}, roles, missing)})

    def _is_common(self, tenant_id: str, name: str, settings: DatasourceConfig) -> bool:
        def address(user: str) -> str:
            return address_of(self.config.datasources[name], self.tenant(user).datasources.get(name))

        # The placeholder may stand in a variable's value.
        files = settings.files or ""
        with suppress(ConfigError):
            files = self.environment.resolve(files, ())
        if TENANT in files:
            return False
        if name not in self._addresses:
            self._addresses[name] = Counter(map(address, self.users_of(name)))
            self._addresses[name].update(map(address, {OTHER_TENANTS} & set(self.users_of(name))))
        return self._addresses[name][address(tenant_id)] > 1

    @cached_property
    def _places(self) -> frozenset[tuple[str, ...]]:
        """Every folder and prefix that the config names. None of them is a table of a folder above it."""
        store = self.config.storage.results.model_extra or {}
        owners = (self.config.datasources, *(tenant.datasources for tenant in self.config.tenants.values()))
        written = {settings.files for each in owners for settings in each.values()}
        written |= {str(self.storage_path), store.get("path"), store.get("root")}
        written |= {f"{S3_SCHEME}{store['bucket']}/{store.get('prefix') or TENANT}"} if "bucket" in store else set()
        places = set()
        for location in filter(None, written):
            with suppress(ConfigError):
                places.add(place_of(self.environment.resolve(str(location), ()), self.folder))
        return frozenset(places)

    def _s3_access(self) -> dict[str, str]:
        if self.store_type() != "s3":
            return {}
        store = self.config.storage.results.model_dump(exclude_none=True)
        access = {key: str(store[key]) for key in ("endpoint_url", "region", "key", "secret") if key in store}
        return dict(self.environment.resolve(access, ("storage", "results")))

    def _settings(self) -> dict[str, object]:
        """The file's data, with the references that every command needs filled in."""
        data = self.document.data
        if not isinstance(data, dict):
            raise self.document.error((), "this must be a mapping with the keys tenants and datasources.")
        if self.faulty_tenants:
            stand_ins = {
                name: _shut_out(data["tenants"][name], data.get("datasources")) for name in self.faulty_tenants
            }
            data = data | {"tenants": data["tenants"] | stand_ins}
        settings = {}
        for key, value in data.items():
            leave = _RESOLVED_ON_USE
            if key == "storage":
                # A store's options may be secrets; they are filled in when the store is built.
                leave |= {"results"}
            settings[key] = self.environment.resolve(value, (key,), leave=leave)
        return settings

    def _check_names(self) -> None:
        tenants = [name for name in self.config.tenants if name not in self.faulty_tenants]
        for section, names in (("tenants", tenants), ("datasources", self.config.datasources)):
            for name in (each for each in names if (section, each) != ("tenants", OTHER_TENANTS)):
                try:
                    check_token(name, f"{section[:-1]} name")
                except ConfigError as error:
                    raise self.document.error((section, name), str(error)) from None
            if clash := case_clash(names):
                raise self.document.error((section, clash[1]), f"differs from '{clash[0]}' only in case. Rename one.")
        for tenant_id, tenant in self.config.tenants.items():
            check_declared(tenant.parameters, self.document, ("tenants", tenant_id, "parameters"))
            if tenant_id == OTHER_TENANTS and "token" in tenant.model_fields_set and not tenant.disabled:
                raise self.document.error(("tenants", tenant_id, "token"), "a static token is one tenant's. Remove it.")
        if self.config.auth:
            check_declared(self.config.auth.claims.parameters, self.document, ("auth", "claims", "parameters"))

    def _check_datasources(self) -> None:
        overridden = {name for tenant in self.config.tenants.values() for name in tenant.datasources}
        for name, shared in self.config.datasources.items():
            # Shared limits with no address are fine where tenants bring their own.
            self._check_datasource(shared, ("datasources", name), needs_location=name not in overridden)
        for tenant_id, tenant in self.config.tenants.items():
            for name, own in () if tenant_id in self.faulty_tenants else tenant.datasources.items():
                at = ("tenants", tenant_id, "datasources", name)
                if name not in self.config.datasources:
                    raise self.document.error(
                        at,
                        "there is no such shared datasource. "
                        f"{nearest(name, self.config.datasources)} To add one, list it under datasources too.",
                    )
                merged = DatasourceConfig.model_validate(overlay(self.config.datasources[name], own))
                self._check_datasource(merged, at, needs_location=True)
        for name, shared in self.config.datasources.items():
            if shared.oauth2 is not None or name in overridden:
                self._check_oauth2(name)

    def _check_oauth2(self, name: str) -> None:
        """The shared keys may be incomplete, if each tenant that is given the datasource adds the rest."""
        for tenant_id in self.tenant_entries:
            settings = self.datasource_settings(tenant_id, name)
            if settings and settings.oauth2 and (key := settings.oauth2.missing_key()):
                at = self.setting_path(tenant_id, name, "oauth2")
                raise self.document.error(at, f"tenant '{tenant_id}' has no {key}. Add it.")

    def _check_datasource(self, settings: DatasourceConfig, at: KeyPath, *, needs_location: bool) -> None:
        locations = locations_of(settings)
        if len(locations) > 1 or (needs_location and not locations):
            raise self.document.error(at, "give exactly one of url, base_url, files and adapter.")
        for key, kinds in _NEEDS_LOCATION.items():
            if locations and getattr(settings, key) and locations[0] not in kinds:
                needs = " or ".join(kinds)
                raise self.document.error((*at, key), f"applies only to a datasource with {needs}. Remove it.")
        if settings.files is not None and not REFERENCE.search(repr(settings.options)):
            parse_model(FileOptions, settings.options, self.document, (*at, "options"))
        if misplaced := misplaced_key(settings):
            raise self.document.error((*at, misplaced[0]), misplaced[1])
        for index, tenant_id in enumerate(settings.tenants or []):
            if tenant_id not in self.config.tenants and not self.has_tenant(tenant_id):
                raise self.document.error(
                    (*at, "tenants", index),
                    f"no tenant '{tenant_id}'. {nearest(tenant_id, self.config.tenants)}",
                )


def _shut_out(entry: Any, shared: Any) -> dict[str, object]:
    """In place of a faulty entry. Its results stay, its addresses are no other's own, and tokens stay due."""

    def keys_of(value: Any) -> dict[str, Any]:
        return value if isinstance(value, dict) else {}

    addresses = {
        name: {key: each for key, each in keys_of(own).items() if key in LOCATION_KEYS and isinstance(each, str)}
        for name, own in keys_of(keys_of(entry).get("datasources")).items()
        if name in keys_of(shared)
    }
    token: dict[str, object] = {"token": []} if "token" in str(entry).lower() else {}
    return {"disabled": True, "max_age_days": None, "datasources": addresses, **token}
