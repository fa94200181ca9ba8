"""Commands that evaluate, or say what evaluating would take."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from squer_assets.cli.output import Format, FormatOption, print_rows, print_table, prints_aside, say
from squer_assets.cli.verdict import Against
from squer_assets.text import dollars

Suites = Annotated[
    list[str] | None,
    typer.Argument(help="SUITE, or SUITE@VERSION for an earlier one. Default: all."),
]
Models = Annotated[list[str] | None, typer.Option("--model", help="Only this model. Repeatable.")]
Limit = Annotated[int | None, typer.Option(min=1, help="A trial on this many sampled cases.")]
Fresh = Annotated[bool, typer.Option("--fresh", help="Ask the models again, and add a run.")]


def run(
    suites: Suites = None,
    models: Models = None,
    limit: Limit = None,
    jobs: Annotated[int, typer.Option(min=1, help="Cells that run at once.")] = 8,
    cluster: Annotated[bool, typer.Option("--cluster", help="Run on the workers.")] = False,
    fresh: Fresh = False,
    budget: Annotated[float | None, typer.Option(min=0, help="Dollars to spend at most.")] = None,
    max_calls: Annotated[int | None, typer.Option(min=0, help="Calls to make at most.")] = None,
    against: Against = None,
    gates: Annotated[bool, typer.Option(help="Hold the models to the suites' gates.")] = True,
    junit: Annotated[Path | None, typer.Option(help="Write the gates as JUnit XML.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(help="Write a summary for a pull request.")
    ] = None,
    form: FormatOption = Format.table,
) -> None:
    """Evaluate each suite's models. Answers that are already stored are reused."""
    from squer_assets import launch
    from squer_assets.cli.closing import print_results
    from squer_assets.cli.progress import live_progress
    from squer_assets.report import ci
    from squer_assets.report.agreement import agreement_lines
    from squer_assets.report.verdicts import verdict_lines
    from squer_assets.yamlfile import label

    try:
        with prints_aside(), live_progress() as watch:
            result = launch.run(
                suites or [],
                models=models or [],
                limit=limit,
                fresh=fresh,
                jobs=jobs,
                cluster=cluster,
                budget_usd=budget,
                max_calls=max_calls,
                against=against,
                gates=gates,
                watch=watch,
            )
    except KeyboardInterrupt:
        say("Stopped. The answers that arrived are kept, and the same command resumes.", aside=True)
        raise typer.Exit(130) from None
    for note in result.notes:
        say(note, aside=form is not Format.table)
    if form is Format.table:
        print_results(result.outcomes)
        if result.agreement:
            say("\n".join(["", *agreement_lines(result.agreement)]))
        say("".join(f"\nReport: {label(path)}" for path in result.reports))
    else:
        print_rows(result.table.columns, result.table.rows(), form)
        for outcome in result.outcomes:
            for note in outcome.report.notes if outcome.report else ():
                say(f"{outcome.plan.cell.label}: {note}", aside=True)
        for verdict in result.verdicts:
            for line in verdict_lines(verdict):
                say(line, aside=True)
    for path, render in ((junit, ci.junit), (markdown, ci.summary_markdown)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(result.verdicts, result.failures), encoding="utf-8")
    sys.stdout.flush()
    for cell, failure in result.failures.items():
        say(f"error: {cell}: {failure}", aside=True)
    if result.exit_code == 3:
        say("Incomplete. The same command resumes, and repeats no answered call.", aside=True)
    raise typer.Exit(result.exit_code)


def plan(
    suites: Suites = None,
    models: Models = None,
    limit: Limit = None,
    fresh: Fresh = False,
    form: FormatOption = Format.table,
) -> None:
    """Show the calls that `run` would make and reuse, and their cost. It makes none."""
    from squer_assets.pipeline.cell import Asking
    from squer_assets.pipeline.estimate import Line, estimate
    from squer_assets.pipeline.plan import make_plans
    from squer_assets.project import Project

    with prints_aside():
        lines = list(
            estimate(make_plans(Project(), suites or [], models or [], Asking(limit, fresh)))
        )
    if form is not Format.table:
        return print_rows(Line._fields, lines, form)
    costs = [line.estimated_cost_usd for line in lines if line.estimated_cost_usd is not None]
    total = dollars(sum(costs)) + " + unknown" * (len(costs) < len(lines)) if costs else "unknown"
    rows = [
        [*names, f"{calls:,}", f"{reused:,}", "unknown" if cost is None else dollars(cost)]
        for *names, calls, reused, cost in lines
    ]
    sums = [
        f"{sum(line.calls for line in lines):,}",
        f"{sum(line.reused for line in lines):,}",
        total,
    ]
    header = ["suite", "version", "model", "role", "calls", "reused", "estimated cost"]
    print_table(
        header,
        [*(list(map(str, row)) for row in rows), ["total", "", "", "", *sums]],
        right={4, 5, 6},
    )
