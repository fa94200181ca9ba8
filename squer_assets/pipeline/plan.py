"""What a command would do, worked out without a call. This is where bad input is refused."""

from collections.abc import Sequence
from dataclasses import dataclass

import polars as pl

from squer_assets.errors import InputError
from squer_assets.pipeline.attempts import last_attempt, next_attempt
from squer_assets.pipeline.cell import Asking, Cell
from squer_assets.pipeline.commit import history, standing_commit
from squer_assets.pipeline.eval_sets import load_eval_set
from squer_assets.pipeline.generate import open_requests, paid_by
from squer_assets.pipeline.opponents import opponents
from squer_assets.pipeline.score import has_judge_errors, running, score_parts
from squer_assets.project import Project
from squer_assets.providers import Provider
from squer_assets.providers.prices import Usage


@dataclass(frozen=True)
class Plan:
    cell: Cell
    calls: pl.DataFrame  # the rows of the cell's grid that need a call
    is_unchanged: bool = False

    @property
    def answers(self) -> int:
        return len(self.cell.cases) * self.cell.samples

    @property
    def reused(self) -> int:
        return 0 if self.cell.is_recorded else self.answers - len(self.calls)


def plan_cell(cell: Cell, commits: pl.DataFrame) -> Plan:
    last = last_attempt(cell)
    attempt = next_attempt(cell, last)
    if attempt is None or cell.is_recorded:
        standing = standing_commit(cell, last, commits) if last and not attempt else None
        is_due = any(next_attempt(other, last_attempt(other)) for other in opponents(cell))
        is_unchanged = bool(standing and not standing["n_judge_errors"] and not is_due)
        return Plan(cell, pl.DataFrame(), is_unchanged)
    wanted = open_requests(cell, last, attempt)
    todo = cell.store.missing(wanted["request_key"], paid_by(cell, attempt))
    return Plan(
        cell, wanted.filter(pl.col("request_key").is_in(todo.implode())).unique("request_key")
    )


def make_plans(
    project: Project, suites: Sequence[str], models: Sequence[str], asking: Asking
) -> list[Plan]:
    """A model that none of the suites lists is run on them all."""
    if not (names := list(dict.fromkeys(suites or project.eval_suites()))):
        if project.suite_paths:
            raise InputError("The suites all read logs. Score them with `squer monitor`.")
        raise InputError("There are no suites. Add datasets/NAME.yaml, or run `squer init`.")
    specs = {name: project.suite(name.partition("@")[0]).spec for name in names}
    if logged := [name for name, spec in specs.items() if spec.logs]:
        raise InputError(f"{logged[0]} reads logs. Score them with `squer monitor`.")
    listed = {name: spec.models for name, spec in specs.items()}
    guests = [model for model in models if not any(model in own for own in listed.values())]
    plans = []
    for name, own in listed.items():
        chosen = [model for model in [*own, *guests] if not models or model in models]
        if not chosen and not models:
            with project.suite(name.partition("@")[0]).file.at("models"):
                raise InputError(
                    f"{name} has no models. List some under `models:`, or use --model."
                )
        if chosen:
            eval_set = load_eval_set(project, name)
            cells = [Cell(project, eval_set, model, asking) for model in dict.fromkeys(chosen)]
            for cell in cells:  # a pairwise metric needs its opponent's answers too
                for other in opponents(cell):
                    cells += [other] * all(other.model != listed.model for listed in cells)
            commits = history(cells[0].lake, eval_set.suite.name)
            plans += [plan_cell(cell, commits) for cell in cells]
    return plans


def check_provider(
    project: Project, model: str, provider: Provider, budget_usd: float | None
) -> None:
    """Refuse a model whose calls are bound to fail, or cannot be held to the budget."""
    with project.models.at(model):
        provider.check()
        if budget_usd is not None and not provider.is_free and provider.price(Usage(1, 1)) is None:
            raise InputError(
                f"a budget needs prices, and those of {model} are unknown. Give it `prices: "
                "{input: …, output: …}` in dollars for a million tokens, or cap the calls instead."
            )


def check_ready(plan: Plan, budget_usd: float | None) -> None:
    if len(plan.calls):
        check_provider(plan.cell.project, plan.cell.model, plan.cell.provider, budget_usd)


def unscored(cell: Cell) -> list[str]:
    """The metrics that have work to do."""
    last = last_attempt(cell)
    if not last or next_attempt(cell, last):
        return list(cell.metrics)
    return [
        name
        for name, part in score_parts(cell, last).items()
        if not cell.lake.has("scores", cell.suite.name, part) or has_judge_errors(cell, name, part)
    ]


def check_metrics(cell: Cell, budget_usd: float | None) -> None:
    """Refuse a cell whose answers could not be scored. It loads the models that are needed."""
    for name in unscored(cell):
        with (
            cell.suite.file.at("metrics", list(cell.metrics).index(name)),
            running(cell, cell.metrics[name]),
        ):
            cell.metrics[name].check()
        if judge := cell.judges.get(name):
            check_provider(cell.project, judge.name, judge.provider, budget_usd)
