"""The `s3` store as nl2sql-engine loads it, so that its results can live in our bucket."""

from nl2sql_assets.project.model import Age
from nl2sql_assets.stores.s3 import S3ResultStore, S3StoreConfig


class EngineS3Config(S3StoreConfig):
    max_age_days: Age | None = None
    """Unset, the engine leaves purging to us. Its own purge would take every tenant's files at one age."""


class EngineS3Store(S3ResultStore):
    interface_version = 2
    slot = "results"
    config_model = EngineS3Config
