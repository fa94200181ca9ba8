"""Commands that make, change or open a project."""

import glob
import os
import sys
import tempfile
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from squer_assets.cli.output import Format, FormatOption, print_rows, say
from squer_assets.text import count

SENSOR_NOTE = (
    "While `squer ui` is up, it evaluates each new version by itself, within the suite's "
    "budget_usd and max_calls ($5 and 10,000 calls unless set)."
)


class Part(StrEnum):
    major = "major"
    minor = "minor"
    patch = "patch"


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path(),
    source: Annotated[Path | None, typer.Option("--from", help="Your file of cases.")] = None,
    model: Annotated[
        list[str] | None,
        typer.Option(help="As in openai:gpt-5.5, or a column of answers. Repeatable."),
    ] = None,
    input_: Annotated[str | None, typer.Option("--input", help="The column to send.")] = None,
    reference: Annotated[str | None, typer.Option(help="The column of right answers.")] = None,
) -> None:
    """Start a project: the example, or one around your own file."""
    from squer_assets.project import scaffold

    roles = {role: name for role, name in {"input": input_, "reference": reference}.items() if name}
    made, has_metrics = scaffold.init(folder.resolve(), source, model or [], roles)
    say(f"Created {made}.")
    if not has_metrics:
        return say(
            "No column looks like a reference, so a run would pay for answers and score nothing.\n"
            "Next: in that file, list `metrics`, and name any right answers' column with "
            "`columns: {reference: NAME}`."
        )
    say(f"Next: {'' if folder.resolve() == Path.cwd() else f'cd {folder} && '}squer run")


def bump(
    suite: Annotated[str, typer.Argument(metavar="SUITE|RUBRIC")],
    part: Annotated[Part, typer.Argument()] = Part.minor,
) -> None:
    """Freeze a suite's cases or a rubric, as they are now, under the next version."""
    from squer_assets.pipeline import eval_sets
    from squer_assets.project import Project, versions

    project = Project()
    if suite not in project.suite_paths and (rubric := project.rubrics.get(suite)):
        version = versions.next_version(rubric.spec.version, rubric.lock_path, part.value)
        rubric.freeze(version)
        versions.write_version(rubric.file, version)
        return say(f"{suite} {rubric.spec.version} → {version}\n{SENSOR_NOTE}")
    bumped = eval_sets.bump(project, suite, part.value)
    size = count(len(bumped.cases), "case")
    say(f"{suite} {bumped.suite.spec.version} → {bumped.version} ({size})")
    say(SENSOR_NOTE)


def metrics(form: FormatOption = Format.table) -> None:
    """List the metrics, the project's own among them."""
    from squer_assets.metrics import METRICS
    from squer_assets.project import Project

    for problem in Project().problems if Path("datasets").is_dir() else []:
        say(f"warning: {problem}", aside=True)
    rows = [
        [
            metric.name,
            metric.direction,
            ", ".join(metric.needs),
            metric.extra,
            (metric.__doc__ or "").strip().partition("\n")[0],
        ]
        for metric in sorted(METRICS, key=lambda metric: metric.name)
    ]
    print_rows(["name", "direction", "needs", "extra", "description"], rows, form)


def ui(port: Annotated[int, typer.Option(min=1, max=65535)] = 3000) -> None:
    """Open the Dagster UI, with the sensor that evaluates each version bump."""
    from squer_assets.defs.instance import dagster_home, open_instance
    from squer_assets.starter import own_or_starter, project_root

    root = project_root(".")
    open_instance(root).dispose()  # or the server and the daemon would race to create its tables
    home = dagster_home(root)
    if glob.escape(str(home)) != str(home):  # Dagster would not find its settings there
        link = Path(tempfile.mkdtemp(), "dagster")
        link.symlink_to(home)
        home = link
    environment = {
        **os.environ,
        "DAGSTER_HOME": str(home),
        "DAGSTER_DISABLE_TELEMETRY": "1",
        "PYTHONWARNINGS": "ignore",
    }
    workspace = own_or_starter(root, "workspace.yaml")
    say(f"The UI is starting at http://127.0.0.1:{port}. Ctrl-C stops it.\n{SENSOR_NOTE}")
    sys.stdout.flush()
    options = ["-w", str(workspace), "-h", "127.0.0.1", "-p", str(port), "--log-level", "error"]
    os.execve(sys.executable, [sys.executable, "-m", "dagster", "dev", *options], environment)


def worker(jobs: Annotated[int, typer.Option(min=1, help="Cells that run at once.")] = 4) -> None:
    """Run cells for a cluster, from the project files in this folder."""
    from squer_assets.defs.worker import serve
    from squer_assets.starter import project_root

    raise typer.Exit(serve(project_root("."), jobs))
