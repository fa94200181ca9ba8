"""Commands about runs that are already in the lake."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from squer_assets.cli.output import Format, FormatOption, print_rows, print_table, say
from squer_assets.errors import InputError, SquerError
from squer_assets.text import dollars

if TYPE_CHECKING:
    from squer_assets.pipeline.compare import Comparison
    from squer_assets.pipeline.runs import Runs

Suites = Annotated[list[str] | None, typer.Argument(help="Default: all that have runs.")]
Against = Annotated[
    Path | None, typer.Option(help="Compare with a file from `squer baseline save`.")
]
_DIFF_COLUMNS = """run_id baseline_run_id suite model baseline_model metric slice slice_value
    is_discovered n baseline_value value delta ci_low ci_high p_value p_adjusted verdict
    cases_needed latency_p95_delta_ms cost_per_1k_delta_usd n_added n_removed n_edited"""


def runs_of(names: list[str] | None, *, logs: bool = False) -> "list[Runs]":
    from squer_assets.pipeline.runs import Runs
    from squer_assets.project import Project

    project = Project()
    found = [Runs(project, project.suite(name)) for name in names or project.eval_suites()]
    if logged := [runs.suite.name for runs in found if runs.suite.spec.logs and not logs]:
        raise InputError(f"{logged[0]} reads logs. `squer monitor` shows its days and their drift.")
    if not (found := [runs for runs in found if names or runs.last()]):
        raise InputError("There are no runs yet. Start one with `squer run`.")
    return found


def diff(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[SUITE] [OLD [NEW]]")] = None,
    model: Annotated[str | None, typer.Option(help="Only this model's runs.")] = None,
    previous: Annotated[
        bool, typer.Option("--previous", help="Against each model's last run.")
    ] = False,
    against: Against = None,
    form: FormatOption = Format.table,
) -> None:
    """Compare runs, case by case, on each slice.

    By default: each model against the baseline, or a lone model against its previous run. OLD and
    NEW are each a run's id, a model, a version or a date. NEW defaults to the current run.
    """
    from squer_assets.pipeline.diff import chosen_comparisons, resolve_suites
    from squer_assets.project import Project

    suites, references = resolve_suites(Project(), arguments or [])
    comparisons = [
        comparison
        for runs in runs_of(suites)
        for comparison in chosen_comparisons(runs, references, model, previous, against)
    ]
    if not comparisons:
        raise InputError("There is nothing to compare yet: that takes a second model or run.")
    if form is not Format.table:
        names = _DIFF_COLUMNS.split()
        return print_rows(
            names, ([r[name] for name in names] for c in comparisons for r in c.rows), form
        )
    for comparison in comparisons:
        _print_comparison(comparison)


def _print_comparison(comparison: "Comparison") -> None:
    from squer_assets.report import verdicts

    where = f"{comparison.new.commit['suite']}@{comparison.new.commit['dataset_version']}"
    say(f"\n{verdicts.outcome(comparison).upper()}: {verdicts.title(comparison)}, on {where}")
    say("".join(f"  {line}\n" for line in verdicts.findings(comparison)))
    header, rows = verdicts.diff_table(comparison)
    if rows:
        print_table(header, rows, right={2, 3, 4, 5, 7, 9, 10, 11})
    if changes := verdicts.manifest_changes(comparison):
        say("")
        print_table(["what differs", "before", "after"], changes)


def report(
    suites: Suites = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="For one suite.")] = None,
    against: Against = None,
) -> None:
    """Write each suite's report: one HTML file that works offline."""
    from squer_assets.yamlfile import label

    say("\n".join(map(label, write_reports(suites, output, against))))


def write_reports(
    suites: list[str] | None, output: Path | None, against: Path | None
) -> list[Path]:
    from squer_assets.pipeline.verdict import Gating, judge
    from squer_assets.report.html import write_report

    found = runs_of(suites)
    if output and len(found) > 1:
        raise InputError("A report is of one suite. Name it, as in `squer report SUITE -o FILE`.")
    with found[0].lake.in_use():
        judged = ([judge(run, Gating(against)) for run in runs.current()] for runs in found)
        return [write_report(verdicts, output) for verdicts in judged]


def rescore(run_ids: Annotated[list[str], typer.Argument(metavar="RUN_ID...")]) -> None:
    """Score an earlier run's stored answers with today's metrics. Only judges are asked."""
    from squer_assets.lake.store import Lake
    from squer_assets.pipeline import runs
    from squer_assets.project import Project

    project = Project()
    for run_id in run_ids:
        suite = project.suite(runs.suite_of_run(project, run_id))
        with Lake(project.root).in_use():
            entry = runs.rescore(runs.Runs(project, suite).find(run_id, None))
        say(f"Run {entry['run_id']} of {entry['model']} is at revision {entry['revision']}.")
        if errors := entry["n_judge_errors"]:
            raise SquerError(f"{errors:,} judgements failed. The same command tries them again.")


def save(
    suites: Suites = None,
    model: Annotated[list[str] | None, typer.Option(help="Only this model. Repeatable.")] = None,
    output: Annotated[Path, typer.Option("--output", "-o")] = Path("baseline.json"),
) -> None:
    """Save the current runs' scores in a file to commit, for `squer run --against`."""
    from squer_assets.pipeline.baseline_file import runs_to_save, save_baseline

    chosen = [run for runs in runs_of(suites) for run in runs_to_save(runs, model or [])]
    if not chosen:
        raise InputError(f"There is no current run of {', '.join(model or [])}.")
    save_baseline(chosen, output, keep_others=bool(suites))
    names = ", ".join(f"{run.eval_set.key} {run.model}" for run in chosen)
    say(f"Saved {names} in {output} ({output.stat().st_size / 1000:,.0f} kB).")
    asked = [run.commit for run in chosen if run.commit["provider"] != "recorded"]
    judged = [r.commit for r in chosen if any("judge" in m for m in r.manifest["metrics"].values())]
    costs = [entry["cost_usd"] for entry in asked] + [entry["judge_cost_usd"] for entry in judged]
    if costs:
        calls = sum(entry["n_answers"] for entry in asked)
        paid = " and ".join([f"{calls:,} answers"] * bool(asked) + ["the judging"] * bool(judged))
        price = "" if None in costs else f" ({dollars(sum(costs))})"
        say(f"Each CI build asks for {paid} again{price}, unless it caches lakehouse/answers.")
