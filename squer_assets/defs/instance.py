"""The Dagster instance that the CLI, the UI and the sensor share."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import dagster as dg
import yaml
from dagster._core.instance.ref import InstanceRef

from squer_assets.environment import load_environment
from squer_assets.errors import InputError, SquerError, redact, require_extra
from squer_assets.files import locked, write_text
from squer_assets.lake.store import Lake
from squer_assets.starter import own_or_starter
from squer_assets.yamlfile import YamlFile

if TYPE_CHECKING:
    from dagster_celery.launcher import CeleryRunLauncher

_PASSWORD = re.compile(r"://[^/\s@]*:[^/\s@]+@|password(: +[^\s{]|=)")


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
    if _PASSWORD.search(text):
        raise InputError(
            "dagster.yaml holds a password, and is copied into the lake. Put the value in an "
            "environment variable, and write `{env: NAME}` in its place."
        )
    if not path.exists() or path.read_text() != text:
        write_text(path, text)
    return path.parent


def open_instance(root: Path) -> dg.DagsterInstance:
    home = dagster_home(root)
    # Dagster reads the file's path as a glob, and would miss it under a folder such as "[old]".
    file = home / "dagster.yaml"
    config = yaml.safe_load(file.read_text()) if file.exists() else None
    overrides = {**(config or {}), "telemetry": {"enabled": False}}
    _check_needs(yaml.safe_dump(overrides), root)
    with Lake(root).lock("dagster"):  # two processes must not both create its tables
        ref = InstanceRef.from_dir(str(home), overrides=overrides)
        try:
            return dg.DagsterInstance.from_ref(ref)
        except Exception as error:
            cause = redact(str(error.__cause__ or error)).partition("\n")[0]
            raise SquerError(f"cannot open the storage in dagster.yaml: {cause}") from None


def _check_needs(settings: str, root: Path) -> None:
    if re.search(r"^ +(postgres:|module: dagster_celery)", settings, re.MULTILINE):
        require_extra("cluster", "dagster_celery", "dagster_postgres")
    load_environment(root)
    for name in re.findall(r"^ +env: (\w+)$", settings, re.MULTILINE):
        if not os.environ.get(name):
            raise InputError(f"dagster.yaml needs {name}. Set it in the environment or in .env.")


def celery_launcher(instance: dg.DagsterInstance) -> "CeleryRunLauncher":
    named = instance.get_ref().run_launcher_data
    if not named or named.class_name != "CeleryRunLauncher":
        raise InputError(
            "dagster.yaml sets up no cluster: its run_launcher is not CeleryRunLauncher. "
            "See docs/scale-out.md."
        )
    return cast("CeleryRunLauncher", instance.run_launcher)


def first_try(instance: dg.DagsterInstance, run: dg.DagsterRun) -> str:
    """The id of the run that an automatic retry carries on, or else the run's own."""
    parent = run.parent_run_id if "dagster/retry_number" in run.tags else None
    before = instance.get_run_by_id(parent) if parent else None
    return first_try(instance, before) if before else run.run_id


@contextmanager
def alive(root: Path, run_id: str) -> Iterator[None]:
    """Held by a run that the CLI or a worker started, for as long as its process lives."""
    path = Lake(root).work / f"{run_id}.run"
    unseen = path.with_suffix(".new")  # an unlocked .run file would pass for a dead run's
    with locked(unseen):
        unseen.replace(path)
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
