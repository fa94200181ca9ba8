"""The table that a run ends with."""

from datetime import UTC, datetime
from itertools import groupby

from squer_assets import text
from squer_assets.cli.output import print_table, say
from squer_assets.launch.result import Outcome
from squer_assets.report import verdicts


def print_results(outcomes: list[Outcome]) -> None:
    for key, group in groupby(outcomes, lambda outcome: outcome.plan.cell.eval_set.key):
        cells = list(group)
        first = cells[0].plan.cell
        trial = "a trial on " if first.asking.limit else ""
        say(f"\n{key}: {trial}{text.count(len(first.cases), 'case')}\n")
        if rows := [row for outcome in cells for row in _rows(outcome)]:
            header = ["model", "metric", "value", "95% interval", "coverage", "p95", "$/1,000"]
            width = 7 if any(row[6] not in ("", text.UNKNOWN) for row in rows) else 6
            print_table(header[:width], [row[:width] for row in rows], right={2, 4, 5, 6})
            say("")
        for outcome in cells:
            if outcome.report:
                notes = [_activity(outcome), *outcome.report.notes]
                say(f"{outcome.plan.cell.model}: " + "\n  ".join(notes))
        if not first.metrics:
            say("The suite lists no `metrics`, so nothing is scored. Its answers are stored.")
        if first.is_trial and first.suite.spec.gates:
            say("A trial is neither compared nor gated.")
        for outcome in cells:
            if lines := list(verdicts.verdict_lines(outcome.verdict) if outcome.verdict else ()):
                say("\n".join(["", *lines]))


def _rows(outcome: Outcome) -> list[list[str]]:
    if not outcome.report:
        return []
    commit = outcome.report.commit
    rows = [
        [
            "",
            total["metric"] + " ↓" * (total["direction"] == "lower"),
            text.number(total["value"]),
            text.interval(total),
            text.share(total["coverage"]),
            "",
            "",
        ]
        for total in outcome.report.totals
        if "." not in total["metric"]
    ] or [[""] * 7]
    rows[0][0] = commit["model"]
    rows[0][5:] = text.duration(commit["latency_p95_ms"]), text.dollars(commit["cost_per_1k_usd"])
    return rows


def _activity(outcome: Outcome) -> str:
    assert outcome.report
    commit, progress = outcome.report.commit, outcome.progress
    if outcome.plan.is_unchanged:
        done = "unchanged"
    elif outcome.plan.cell.is_recorded:
        done = f"{text.count(commit['n_answers'], 'recorded answer')}"
    else:
        done = f"{text.count(progress.done, 'new call')}, {progress.reused:,} reused"
        if progress.done and commit["spent_usd"] is not None:
            done += f", {text.dollars(commit['spent_usd'])} spent on this run"
    began = commit["started_at"].date()
    if not (progress.done or outcome.plan.cell.is_recorded) and began < datetime.now(UTC).date():
        done += f": this is the run of {began}, and --fresh adds a new one"
    return f"{done} (run {commit['run_id']})"
