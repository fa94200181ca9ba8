"""The Dagster instance that the CLI, the UI and the sensor share."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dagster as dg
import yaml
from dagster._core.instance.ref import InstanceRef

from squer_assets.files import locked, write_text
from squer_assets.lake.store import Lake
from squer_assets.starter import own_or_starter
from squer_assets.yamlfile import YamlFile


def _anchored(config: Any, root: Path) -> Any:
    if not isinstance(config, dict):
        return config
    return {
        key: str(root / value)
        if key == "base_dir" and isinstance(value, str)
        else _anchored(value, root)
        for key, value in config.items()
    }


def dagster_home(root: Path) -> Path:
    """DAGSTER_HOME if it is set. Else a folder in the lake, with the project's dagster.yaml."""
    if given := os.environ.get("DAGSTER_HOME"):
        return Path(given).expanduser()
    lake = Lake(root)
    lake.create()
    config = YamlFile(own_or_starter(root, "dagster.yaml")).data
    path, text = lake.root / "dagster" / "dagster.yaml", yaml.safe_dump(_anchored(config, root))
    if not path.exists() or path.read_text() != text:
        write_text(path, text)
    return path.parent


def open_instance(root: Path) -> dg.DagsterInstance:
    home = dagster_home(root)
    # Dagster reads the file's path as a glob, and would miss it under a folder such as "[old]".
    file = home / "dagster.yaml"
    config = yaml.safe_load(file.read_text()) if file.exists() else None
    overrides = {**(config or {}), "telemetry": {"enabled": False}}
    with Lake(root).lock("dagster"):  # two processes must not both create its tables
        return dg.DagsterInstance.from_ref(InstanceRef.from_dir(str(home), overrides=overrides))


@contextmanager
def alive(root: Path, run_id: str) -> Iterator[None]:
    """Held by a run that the CLI started, for as long as its process lives."""
    path = Lake(root).work / f"{run_id}.run"
    with locked(path):
        yield
        path.unlink()


def close_dead_runs(instance: dg.DagsterInstance, root: Path) -> None:
    """A killed run would stay in progress for ever, and take up a place in the run queue."""
    for path in Lake(root).work.glob("*.run"):
        try:
            with locked(path, wait=False):
                run = instance.get_run_by_id(path.stem)
                if run and not run.is_finished:
                    instance.report_run_failed(run, "Its process was stopped.")
                path.unlink(missing_ok=True)
        except BlockingIOError:
            continue
