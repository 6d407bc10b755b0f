"""A datasource as one tenant sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from nl2sql_assets.project.config import DatasourceConfig

LOCATION_KEYS = ("url", "base_url", "adapter")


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


def overlay(shared: DatasourceConfig | None, own: DatasourceConfig | None) -> dict[str, Any]:
    base = shared.model_dump(exclude_unset=True) if shared else {}
    over = own.model_dump(exclude_unset=True) if own else {}
    if any(key in over for key in LOCATION_KEYS):
        # The shared headers hold credentials for the shared address, and must not go to another.
        base = {key: value for key, value in base.items() if key not in (*LOCATION_KEYS, "headers")}
    if "headers" in over:
        replaced = {name.lower() for name in over["headers"]}
        kept = {name: value for name, value in base.get("headers", {}).items() if name.lower() not in replaced}
        over["headers"] = kept | over["headers"]
    if "options" in over:
        over["options"] = base.get("options", {}) | over["options"]
    return base | over


def kind_of(settings: DatasourceConfig) -> Literal["sql", "http"]:
    return "http" if settings.base_url is not None else "sql"


def allows_adhoc(settings: DatasourceConfig) -> bool:
    return not settings.writable if settings.allow_adhoc is None else settings.allow_adhoc
