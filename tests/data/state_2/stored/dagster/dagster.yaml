# The settings that a project's Dagster home starts with.
telemetry:
  enabled: false
nux:
  enabled: false

# A library's crash report on stderr can quote rows, so steps' output is not kept. Events and log calls are.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

run_coordinator:
  module: dagster.core.run_coordinator
  class: QueuedRunCoordinator
  config:
    dequeue_interval_seconds: 1

retention:
  sensor:
    purge_after_days: 1
instance_class:
  module: nl2sql_assets.orchestration.instance
  class: Instance
