"""What a step's process would otherwise import for itself."""

import dagster._core.executor.multiprocess  # noqa: F401

import nl2sql_assets.combine.graph
import nl2sql_assets.orchestration.launcher
import nl2sql_assets.sinks.tables
import nl2sql_assets.sources.http.source  # noqa: F401
