"""Commands about live traffic and online results."""

import sys
from datetime import datetime
from pathlib import Path
from typing import Annotated

import typer

from squer_assets import text
from squer_assets.cli.output import Format, FormatOption, print_rows, print_table, prints_aside, say
from squer_assets.cli.project import SENSOR_NOTE
from squer_assets.cli.verdict import runs_of

online = typer.Typer(help="Set offline results against online ones.", no_args_is_help=True)
First = Annotated[datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="A day.")]
Last = Annotated[datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], help="A day.")]
Margin = Annotated[float, typer.Option(min=0, help="The largest change that counts as flat.")]
_SHOWN_DAYS = 31


def _days(first: datetime | None, last: datetime | None) -> tuple[str, str]:
    return str((first or datetime.min).date()), str((last or datetime.max).date())


def monitor(
    suites: Annotated[list[str] | None, typer.Argument(help="Default: all with `logs`.")] = None,
    first: First = None,
    last: Last = None,
    budget: Annotated[float | None, typer.Option(min=0, help="Default: the suite's, or 5.")] = None,
    max_calls: Annotated[
        int | None, typer.Option(min=0, help="Default: as budget, 10,000.")
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """Score the logged traffic's new and late rows, and show each day and any drift."""
    from squer_assets.launch.monitor import monitor
    from squer_assets.report.production import DAY_COLUMNS, days_table, drift_lines, drift_table

    def announce(label: str) -> None:
        if sys.stderr.isatty():
            say(f"Scoring {label}", aside=True)

    with prints_aside():
        found = monitor(suites or [], *_days(first, last), budget, max_calls, announce)
    if form is not Format.table:
        rows = [[row[name] for name in DAY_COLUMNS] for each in found for row in each.totals]
        print_rows(DAY_COLUMNS, rows, form)
    for each in found if form is Format.table else ():
        done = len(each.scored) - len(each.failures)
        say(f"\n{each.suite}: {text.count(done, 'day')} scored now\n")
        header, lines = days_table(each.totals)
        shown = lines if first else lines[-_SHOWN_DAYS:]
        print_table(header, shown, right=range(1, len(header) - 1))
        flagged = [row for row in each.flagged if shown and row["day"] >= shown[0][0]]
        say("\n".join(["", *drift_lines(each.reference, flagged)]))
        if flagged:
            print_table(*drift_table(flagged), right={3, 4, 5, 6})
    for each in found:
        for day, failure in each.failures.items():
            say(f"error: {each.suite} {day}: {failure}", aside=True)
    raise typer.Exit(3 if any(each.failures for each in found) else 0)


def harvest(
    source: Annotated[str, typer.Argument(metavar="LOG_SUITE")],
    target: Annotated[str, typer.Argument(metavar="SUITE")],
    size: Annotated[int, typer.Option("--size", "-n", min=1)] = 20,
    metric: Annotated[str | None, typer.Option(help="Default: the first.")] = None,
    first: First = None,
    last: Last = None,
    bump: Annotated[bool, typer.Option(help="Freeze them as the next version.")] = True,
) -> None:
    """Make the worst production rows cases of a suite's next version."""
    from squer_assets.pipeline import eval_sets
    from squer_assets.pipeline.harvest import harvest, unfilled
    from squer_assets.yamlfile import label

    (runs,) = runs_of([source], logs=True)
    suite = runs.project.suite(target)
    added = harvest(runs, suite, size, metric, *_days(first, last))
    if added.is_empty():
        return say(f"No row of {source} scores below the others and is new to {target}.")
    say(f"Added {text.count(len(added), 'case')} to {label(suite.harvested_path)}.")
    lacking = added["reference"].null_count() if "reference" in added else len(added)
    if lacking and not suite.spec.reference_model:
        say(f"{lacking:,} have no reference. Metrics that need one skip them until you write it.")
    if blank := unfilled(runs.project, suite, added):
        say(f"Some have no {', '.join(blank)}, which {target} needs. Fill that in first.")
    if blank or not bump:
        return say(f"Run `squer bump {target}` when they are ready.")
    bumped = eval_sets.bump(runs.project, target, "minor")
    cases = text.count(len(bumped.cases), "case")
    say(f"{target} {suite.spec.version} → {bumped.version} ({cases})")
    say(SENSOR_NOTE)


@online.command("import")
def import_(
    suite: str,
    file: Path,
    lower_is_better: Annotated[list[str] | None, typer.Option(help="A metric. Repeatable.")] = None,
    higher_is_better: Annotated[list[str] | None, typer.Option(help="To undo that.")] = None,
    margin: Margin = 0.02,
) -> None:
    """Store online results of a suite's models, and give the reading for each change of model."""
    from squer_assets.pipeline.readings import import_online

    named = dict.fromkeys(lower_is_better or [], "lower")
    named |= dict.fromkeys(higher_is_better or [], "higher")
    say(f"Stored {text.count(import_online(runs_of([suite])[0], file, named), 'result')}.")
    report(suite, margin)


@online.command()
def report(suite: str, margin: Margin = 0.02, form: FormatOption = Format.table) -> None:
    """Give the reading for each change of model."""
    from squer_assets.pipeline.readings import readings
    from squer_assets.report.production import reading_table

    found = list(readings(runs_of([suite])[0], margin))
    if form is not Format.table:
        header = ["old_model", "new_model", "offline", "online", "basis", "reading"]
        rows = [[r.old, r.new, r.offline, r.online, r.basis, r.text] for r in found]
        return print_rows(header, rows, form)
    if not found:
        say("A reading takes online results of two models. Add them with `squer online import`.")
    for each in found:
        say(f"\n{each.old} → {each.new}: {each.text}")
        say(f"  offline {each.offline}; online {each.online} ({each.basis})\n")
        print_table(*reading_table(each.rows), right={2, 3, 4, 5})
