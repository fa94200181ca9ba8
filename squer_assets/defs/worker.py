"""A Celery worker for the runs that Dagster's CeleryRunLauncher sends.

Dagster's own Celery app would run them all in one process, with the definitions that it first
loaded, and would leave a killed worker's run in progress for ever.
"""

import os
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any

import dagster as dg
from dagster._cli.api import _execute_run_command_body
from dagster._grpc.types import ExecuteRunArgs
from dagster._serdes import unpack_value
from dagster._utils.interrupts import capture_interrupts

from squer_assets.defs.instance import alive, celery_launcher, close_dead_runs, open_instance

WORKER_TAG = "squer/worker"


def _run_id(execute_job_args_packed: dict[str, Any]) -> str:
    return unpack_value(execute_job_args_packed, ExecuteRunArgs).run_id


def serve(root: Path, jobs: int) -> int:
    """Take runs until stopped. Returns the exit status."""
    environment = dict(os.environ)  # without .env, which each run reads afresh
    instance = open_instance(root)
    launcher = celery_launcher(instance)
    app = launcher.celery
    name = f"{uuid.uuid4().hex[:6]}@{socket.gethostname()}"

    from celery import signals
    from dagster_celery.config import TASK_EXECUTE_JOB_NAME

    def execute_job(execute_job_args_packed: dict[str, Any]) -> None:
        run_id = _run_id(execute_job_args_packed)
        run = instance.get_run_by_id(run_id)
        if run and run.status == dg.DagsterRunStatus.STARTING:
            with alive(root, run_id):
                command = [sys.executable, "-P", "-m", __name__, run_id]
                try:
                    subprocess.run(command, cwd=root, env=environment, check=True)
                except SystemExit:  # terminated. Until `cancel` says so, it must not pass for dead
                    ended = dg.RunsFilter([run_id], statuses=[dg.DagsterRunStatus.CANCELED])
                    deadline = time.monotonic() + 20
                    while not instance.get_runs_count(ended) and time.monotonic() < deadline:
                        time.sleep(0.1)
                    raise

    def cancel(request: Any, **_: Any) -> None:
        """The launcher only revokes the task. The run would pass for a crash, and be retried."""
        run = instance.get_run_by_id(_run_id(**request.kwargs))
        if run and not run.is_finished:
            instance.report_run_canceled(run)

    app.task(name=TASK_EXECUTE_JOB_NAME, ignore_result=True)(execute_job)
    signals.task_revoked.connect(cancel)
    signals.heartbeat_sent.connect(lambda **_: close_dead_runs(instance, root), weak=False)
    signals.worker_ready.connect(lambda **_: print("The worker is ready.", flush=True), weak=False)
    # A task is taken only when it can start, and is acknowledged then. So none waits behind a long
    # cell, and the visibility timeout only brings back one whose worker died as it took it.
    app.conf.update(
        worker_disable_prefetch=True,
        task_acks_late=False,
        broker_transport_options={"visibility_timeout": 60},
        broker_connection_max_retries=None,
    )
    queue = launcher.default_queue
    worker = app.Worker(hostname=name, concurrency=jobs, queues=[queue], without_mingle=True)
    worker.start()
    return int(worker.exitcode or 0)


if __name__ == "__main__":
    with capture_interrupts(), open_instance(Path.cwd()) as _instance:
        # Not sooner: the launcher tags the run just after it sends it, and one write would be lost.
        _instance.add_run_tags(sys.argv[1], {WORKER_TAG: f"{socket.gethostname()}:{Path.cwd()}"})
        _execute_run_command_body(sys.argv[1], _instance, lambda _: None, False)
