"""Multi-source queries as Dagster assets, stored as exact, per-tenant Parquet results.

The names below are the public API. Every other module may change between releases.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nl2sql_assets.engine import Engine as Engine
    from nl2sql_assets.errors import ConfigError as ConfigError
    from nl2sql_assets.errors import ConnectionLost as ConnectionLost
    from nl2sql_assets.errors import Nl2sqlError as Nl2sqlError
    from nl2sql_assets.errors import ResultNotFound as ResultNotFound
    from nl2sql_assets.errors import RunFailed as RunFailed
    from nl2sql_assets.errors import SourceError as SourceError
    from nl2sql_assets.errors import StoreError as StoreError
    from nl2sql_assets.orchestration.defs.build import build_definitions as build_definitions
    from nl2sql_assets.orchestration.defs.component import ProjectComponent as ProjectComponent
    from nl2sql_assets.orchestration.defs.names import tenant_partitions as tenant_partitions
    from nl2sql_assets.storage.artifacts.models import ArtifactRef as ArtifactRef
    from nl2sql_assets.storage.artifacts.reader import ResultReader as ResultReader
    from nl2sql_assets.storage.artifacts.store import ArtifactStore as ArtifactStore
    from nl2sql_assets.stores.local import LocalResultStore as LocalResultStore
    from nl2sql_assets.stores.protocol import ResultStore as ResultStore
    from nl2sql_assets.stores.protocol import StoredFile as StoredFile
    from nl2sql_assets.stores.registry import add_store as add_store

# Imported on first use, so that reading a result never loads Dagster.
_MODULES = {
    "ArtifactRef": "storage.artifacts.models",
    "ArtifactStore": "storage.artifacts.store",
    "ConfigError": "errors",
    "ConnectionLost": "errors",
    "Engine": "engine",
    "LocalResultStore": "stores.local",
    "Nl2sqlError": "errors",
    "ProjectComponent": "orchestration.defs.component",
    "ResultNotFound": "errors",
    "ResultReader": "storage.artifacts.reader",
    "ResultStore": "stores.protocol",
    "RunFailed": "errors",
    "SourceError": "errors",
    "StoreError": "errors",
    "StoredFile": "stores.protocol",
    "add_store": "stores.registry",
    "build_definitions": "orchestration.defs.build",
    "tenant_partitions": "orchestration.defs.names",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
