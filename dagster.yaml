# Dagster's settings for `squer run`, `squer ui` and `dagster dev`, which share one history.
telemetry:
  enabled: false
python_logs:
  python_log_level: WARNING
nux:
  enabled: false

run_storage:
  module: squer_assets.defs.storage
  class: Runs
  config: {base_dir: lakehouse/dagster}
event_log_storage:
  module: squer_assets.defs.storage
  class: EventLog
  config: {base_dir: lakehouse/dagster}
schedule_storage:
  module: dagster._core.storage.schedules
  class: SqliteScheduleStorage
  config: {base_dir: lakehouse/dagster}

# What your own code prints may hold secrets, so it is not stored.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

run_queue:
  max_concurrent_runs: 8
  dequeue_interval_seconds: 1
