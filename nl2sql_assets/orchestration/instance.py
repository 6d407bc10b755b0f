"""The class that a project's Dagster home names in its dagster.yaml, so it must stay importable from here."""

from nl2sql_assets.orchestration.embedded.instance import Instance

__all__ = ["Instance"]
