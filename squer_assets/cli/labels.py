"""Commands that check a judge against people."""

from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from squer_assets.cli.output import say
from squer_assets.cli.verdict import Suites, runs_of

app = typer.Typer(help="Check a judge against people's labels.", no_args_is_help=True)


@app.command()
def export(
    suite: str,
    size: Annotated[int, typer.Option("--size", "-n", min=1)] = 100,
    metric: Annotated[str | None, typer.Option(help="Default: each judged metric.")] = None,
    model: Annotated[str | None, typer.Option(help="Default: all current models.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("labels.csv"),
) -> None:
    """Write a random sample of answers as a sheet to label, without the judge's scores."""
    from squer_assets.pipeline.labels import export_sheet

    count, scales = export_sheet(runs_of([suite], logs=True)[0], output, size, metric, model)
    say(f"Wrote {count:,} answers to {output}. Fill in these columns, then `squer labels import`:")
    for name, scale in scales.items():
        say(f"  {name}" + (f": from {scale[0]:g} to {scale[1]:g}" if scale else ""))


@app.command("import")
def import_(
    sheet: Path,
    date: Annotated[
        datetime | None, typer.Option(formats=["%Y-%m-%d"], help="Default: the file's.")
    ] = None,
) -> None:
    """Store a labelled sheet, and show how well the judge agrees."""
    from squer_assets.lake.store import Lake
    from squer_assets.pipeline.labels import import_sheet
    from squer_assets.project import Project

    project = Project()
    counts = import_sheet(Lake(project.root), list(project.suite_paths), sheet, date)
    say(f"Stored {sum(counts.values()):,} labels.")
    report(list(counts))


@app.command()
def report(suites: Suites = None) -> None:
    """Show the judges' agreement with the labels, and the scores corrected by them."""
    from squer_assets.pipeline.agreement import agreement
    from squer_assets.report.agreement import agreement_lines

    for runs in runs_of(suites, logs=True):
        lines = list(agreement_lines(agreement(runs.current())))
        say("\n".join([f"{runs.suite.name}:", *(lines or ["No current answer has a label."])]))
