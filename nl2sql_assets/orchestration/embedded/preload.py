"""What a step's process would otherwise import for itself."""

import dagster._core.executor.multiprocess  # noqa: F401
